"""The real program, with a configuration and a state directory of its own."""

import json
import os
import re
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import yaml
from prometheus_client.parser import text_string_to_metric_families

from mailfilter.core import config_file
from mailfilter.core.addresses import Address
from tests.harness.forked_program import run_forked
from tests.harness.system import find_free_port, wait_until

PROGRAM = [str(Path(sys.executable).with_name("mailfilter"))]
_FIELD = re.compile(r'(\w+)=("(?:[^"\\]|\\.)*"|\S*)')


def merge_settings(base, changes):
    return base | {
        key: merge_settings(base[key], value) if isinstance(value, dict) and key in base else value
        for key, value in changes.items()
    }


class Deployment:
    def __init__(self, directory, **settings):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.config_path, self.log_path = self.directory / "mailfilter.yaml", self.directory / "log"
        self.model_file = self.directory / "state" / "model.bin"
        self.process = None
        self.settings = {
            "state_dir": "state",
            "workers": 1,
            # A test that turns authentication on must not reach the system's resolver either.
            "authentication": {"enabled": False},
            "dns": {"nameservers": [f"127.0.0.1:{find_free_port()}"]},
            "smtp": {"relay": f"127.0.0.1:{find_free_port()}"},
        }
        listeners = ("smtp", "milter", "spamd", "metrics")
        self.update_config(
            **merge_settings({name: {"listen": f"127.0.0.1:{find_free_port()}"} for name in listeners}, settings)
        )

    def __enter__(self):
        return self.start_daemon()

    def __exit__(self, *_):
        self.kill_daemon()

    def update_config(self, **settings):
        self.settings = merge_settings(self.settings, settings)
        self.config_path.write_text(yaml.safe_dump(self.settings))

    @property
    def config(self):
        return config_file.load_config(self.config_path)

    def get_address(self, name):
        return Address.parse_text(self.settings[name]["listen"], self.directory)

    def build_command(self, *arguments):
        return [*PROGRAM, *map(str, arguments), "--config", str(self.config_path)]

    def run_command(self, *arguments, stdin=b"", ok=True):
        result = run_forked(self.build_command(*arguments), stdin)
        result.out, result.err = result.stdout.decode(), result.stderr.decode()
        assert "Traceback" not in result.err, result.err
        assert ok is None or (result.returncode == 0) == ok, result.out + result.err
        return result

    def train_corpus(self, directory):
        return self.run_command("train", "--ham", directory / "ham", "--spam", directory / "spam")

    def check_mail(self, *arguments, stdin=b""):
        return [
            json.loads(line)
            for line in self.run_command("check", "--json", *arguments, stdin=stdin).stdout.splitlines()
        ]

    def get_status(self):
        return json.loads(self.run_command("status", "--json").out)

    def start_daemon(self, program=PROGRAM, environment=None, **options):
        ready_count = len(self.read_events("ready"))
        with self.log_path.open("ab") as log:
            command = [*program, "serve", "--config", self.config_path]
            self.process = subprocess.Popen(command, stderr=log, env=os.environ | (environment or {}), **options)
        wait_until(lambda: len(self.read_events("ready")) > ready_count or self.process.poll() is not None)
        assert self.process.poll() is None, self.log_path.read_text()
        return self

    def stop_daemon(self):
        self.process.terminate()
        return self.process.wait(120)

    def kill_daemon(self):
        if self.process and self.process.poll() is None:
            children = self.list_processes()[1:]
            self.process.kill()
            self.process.wait()
            wait_until(lambda: not any(map(_is_alive, children)))

    def reload_config(self, **settings):
        ready_count = len(self.read_events("ready"))
        self.update_config(**settings)
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: len(self.read_events("ready")) > ready_count, describe=self.log_path.read_text)

    def list_processes(self):
        supervisor = psutil.Process(self.process.pid)
        return [supervisor, *supervisor.children(recursive=True)]

    def list_pids(self, role):
        started = {int(event["pid"]) for event in self.read_events("started") if event["role"] == role}
        return [process.pid for process in self.list_processes() if process.pid in started and _is_alive(process)]

    def read_events(self, name):
        lines = self.log_path.read_text().splitlines() if self.log_path.exists() else []
        return [
            {key: json.loads(value) if value.startswith('"') else value for key, value in _FIELD.findall(line)}
            for line in lines
            if f"Z event={name} " in line + " "
        ]

    def fetch_url(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://{self.get_address('metrics')}{path}", timeout=20) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()

    def read_metric(self, name, /, **labels):
        """The sum of the series that have these labels."""
        samples = (
            s for family in text_string_to_metric_families(self.fetch_url("/metrics")[1]) for s in family.samples
        )
        values = [s.value for s in samples if s.name == f"mailfilter_{name}" and labels.items() <= s.labels.items()]
        assert values, f"no such series: {name} {labels}"
        return sum(values)


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False
