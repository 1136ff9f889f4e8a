"""The current rspamd, from Debian unstable, with a Redis of its own. Call `enter_loopback_namespace` first."""

import contextlib
import http.client
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

from platformdirs import user_cache_path

from benchmarks.common import measure_cpu_seconds, run_process
from tests.harness.corpora import to_wire_format
from tests.harness.system import find_free_port, find_program, is_listening, wait_until

SID_ROOT = Path(os.environ.get("SID_ROOT") or user_cache_path("mailfilter-sid"))
_IDLE_CPU_SHARE = 0.03
_PROBABILITY_SCRIPT = """
rspamd_config:register_symbol{name = 'PROBABILITY', type = 'postfilter', callback = function(task)
  local value = task:get_mempool():get_variable('bayes_prob', 'double') or 0.5
  task:insert_result('PROBABILITY', 1, string.format('%.17g', value))
end}"""


def install_rspamd():
    """Needs the network and root, on first use only."""
    if not (SID_ROOT / "usr/bin/rspamd").exists():
        command = [find_program("debootstrap"), "--variant=minbase", "--include=rspamd", "sid", SID_ROOT]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def get_rspamd_version():
    return subprocess.check_output(_wrap_in_chroot("rspamd", "--version"), text=True).splitlines()[0].split()[-1]


def _wrap_in_chroot(*command):
    """The command sees the host's /tmp, /dev and /proc."""
    script = 'for name in tmp dev proc; do mount --rbind "/$name" "$0/$name"; done; exec chroot "$0" "$@"'
    return ["unshare", "--mount", "sh", "-ec", script, SID_ROOT, *command]


class Rspamd(contextlib.ExitStack):
    """One scanning worker. It runs Bayes alone, or with `stock_nameserver` its packaged rules and modules too."""

    def __init__(self, directory, reports_probability=True, stock_nameserver=None):
        super().__init__()
        directory.mkdir()
        directory.chmod(0o755)
        self._directory = directory
        self.milter_port, self._controller_port, self._redis_port = (find_free_port() for _ in range(3))
        if stock_nameserver:
            self._write_stock_config(stock_nameserver)
        else:
            self._write_bayes_config(reports_probability)
        names = ("DBDIR", "RUNDIR", "LOGDIR", "CONFDIR", "LOCAL_CONFDIR")
        options = ["--config", directory / "rspamd.conf", *(f"--var={name}={directory}" for name in names)]
        servers = [
            run_process(
                "redis-server", "--bind", "127.0.0.1", "--port", self._redis_port, "--dir", directory, "--save", ""
            ),
            run_process(*_wrap_in_chroot("rspamd", "--no-fork", "--insecure", *options)),
        ]
        self.pids = [self.enter_context(server).pid for server in servers]
        wait_until(lambda: all(map(is_listening, (self._redis_port, self._controller_port, self.milter_port))))
        self.scan_message(b"Subject: probe\n\nhello\n")
        wait_until(self._is_idle, 900)  # it compiles its regular expressions after starting

    def train_on_mail(self, mail):
        for path, is_spam in mail:
            self._post_message("/learnspam" if is_spam else "/learnham", to_wire_format(path.read_bytes()))

    def score_mail(self, mail):
        symbols = [self.scan_message(to_wire_format(path.read_bytes())) for path, _ in mail]
        return [(float(each["PROBABILITY"]["options"][0]), "BAYES_SPAM" in each) for each in symbols]

    def scan_message(self, raw):
        return json.loads(self._post_message("/checkv2", raw), strict=False)["symbols"]

    def _is_idle(self):
        cpu_before = measure_cpu_seconds(*self.pids)
        time.sleep(2)
        return (measure_cpu_seconds(*self.pids) - cpu_before) / 2 < _IDLE_CPU_SHARE

    def _post_message(self, path, body):
        connection = http.client.HTTPConnection("127.0.0.1", self._controller_port, timeout=120)
        with contextlib.closing(connection):
            connection.request("POST", path, body)
            return connection.getresponse().read().decode(errors="replace")

    def _write_stock_config(self, nameserver):
        """The milter worker scans by itself, which spares rspamd a second process and a copy of each message."""
        shutil.copytree(SID_ROOT / "etc/rspamd", self._directory, dirs_exist_ok=True)
        for name, text in {
            "override.d/options.inc": f'dns {{ nameserver = ["{nameserver}"]; }} disable_monitoring = true;',
            "local.d/redis.conf": f'servers = "127.0.0.1:{self._redis_port}";',
            "local.d/greylist.conf": "enabled = false;",
            "override.d/fuzzy_check.conf": "enabled = false;",  # it needs a server on the internet
            "local.d/actions.conf": "reject = 1000;",
            "override.d/worker-normal.inc": "enabled = false;",
            "override.d/worker-controller.inc": f'bind_socket = "127.0.0.1:{self._controller_port}";',
            "override.d/worker-proxy.inc": f'bind_socket = "127.0.0.1:{self.milter_port}"; count = 1;',
            "local.d/worker-proxy.inc": 'upstream "local" { self_scan = yes; }',
        }.items():
            (self._directory / name).parent.mkdir(exist_ok=True)
            (self._directory / name).write_text(text + "\n")

    def _write_bayes_config(self, reports_probability):
        directory = self._directory
        (directory / "probability.lua").write_text(_PROBABILITY_SCRIPT)
        script = f'lua = "{directory}/probability.lua";' if reports_probability else ""
        (directory / "rspamd.conf").write_text(f"""
            {script}
            logging {{ type = console; level = error; }}
            options {{
              filters = ""; disable_monitoring = true; words_decay = 600; hs_cache_dir = "{directory}";
              url_tld = "/usr/share/publicsuffix/effective_tld_names.dat";
              dns {{ nameserver = ["127.0.0.1:{find_free_port()}"]; }}
              classify_headers = ["User-Agent", "X-Mailer", "Content-Type", "X-MimeOLE"];
            }}
            actions {{ reject = 1000; add_header = 2; }}
            group "statistics" {{ symbols {{ BAYES_HAM {{ weight = -3; }} BAYES_SPAM {{ weight = 5.1; }} }} }}
            classifier "bayes" {{
              backend = redis; servers = "127.0.0.1:{self._redis_port}";
              new_schema = true; min_tokens = 11; min_learns = 200;
              tokenizer {{ name = osb; }}
              cache {{ }}
              statfile {{ symbol = BAYES_HAM; spam = false; }}
              statfile {{ symbol = BAYES_SPAM; spam = true; }}
            }}
            worker "controller" {{ bind_socket = "127.0.0.1:{self._controller_port}"; secure_ip = "127.0.0.1"; }}
            worker "rspamd_proxy" {{
              count = 1; milter = yes; bind_socket = "127.0.0.1:{self.milter_port}";
              upstream "local" {{ default = yes; self_scan = yes; }}
            }}""")
