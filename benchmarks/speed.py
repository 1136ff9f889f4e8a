"""CPU, throughput and memory beside the peers: python -m benchmarks.speed [PART...]

It needs root, the corpora, and Debian's postfix, dovecot, nsd, redis-server, bogofilter and debootstrap.
"""

import argparse
import compileall
import contextlib
import os
import shutil
import sys
import time
from functools import cached_property, partial

from benchmarks import dovecot, peers, workloads
from benchmarks.common import (
    enter_loopback_namespace,
    measure_command,
    measure_cpu_seconds,
    measure_pss_megabytes,
    mount_new_filesystem,
    print_machine,
    print_table,
    run_process,
)
from benchmarks.load import (
    open_lmtp_client,
    open_milter_client,
    open_smtp_client,
    open_spamd_client,
    run_alternately,
    run_load,
)
from benchmarks.rspamd import Rspamd, get_rspamd_version, install_rspamd
from tests.harness import corpora
from tests.harness.daemon import Deployment
from tests.harness.dns import run_nsd
from tests.harness.postfix import Postfix
from tests.harness.system import create_shared_directory, find_free_port, find_program, is_listening, wait_until

PARTS = ("classifier", "all-checks", "postfix", "check", "train", "dovecot")


def _format_figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _describe_mail(name, mail):
    return f"{name}, {sum(map(len, mail)) / len(mail) / 1000:,.0f} KB"


class Benchmark(contextlib.ExitStack):
    def __init__(self, run_count):
        super().__init__()
        self.run_count, self.directory = run_count, self.enter_context(create_shared_directory())
        self.rows = []
        self.small_mail, self.modern_mail = workloads.load_corpus_mail("spamassassin"), workloads.load_modern_mail()
        self.training_mail = corpora.list_messages("spamassassin", "train")
        self.training_directory = corpora.unpack_corpus("spamassassin") / "train"
        self.sink_port = self.start_sink()
        self.trained = Deployment(self.directory / "trained")
        self.trained.train_corpus(self.training_directory)

    def start_sink(self, *options):
        port = find_free_port()
        self.enter_context(run_process(find_program("smtp-sink"), *options, "-u", "nobody", f"127.0.0.1:{port}", 1000))
        wait_until(lambda: is_listening(port))
        return port

    def create_deployment(self, name, **settings):
        deployment = Deployment(self.directory / name, smtp={"relay": f"127.0.0.1:{self.sink_port}"}, **settings)
        shutil.copytree(self.trained.model_file.parent, deployment.model_file.parent)
        return deployment

    @cached_property
    def bayes_rspamd(self):
        """rspamd with Bayes alone, and the CPU seconds that its training took."""
        rspamd = self.enter_context(Rspamd(self.directory / "bayes", reports_probability=False))
        cpu_before = measure_cpu_seconds(*rspamd.pids)
        rspamd.train_on_mail(self.training_mail)
        return rspamd, measure_cpu_seconds(*rspamd.pids) - cpu_before

    def add_row(self, work, value, reference, unit, reference_name):
        figures = f"{_format_figure(value)} {unit}", f"{_format_figure(reference)} {unit}, {reference_name}"
        self.rows.append((work, *figures, f"{value / reference:.3g}"))
        print(*self.rows[-1], sep=" | ", file=sys.stderr)

    def compare_cpu(self, title, mail, deployment, frontends, rspamd, rspamd_name):
        clients = {
            "milter": open_milter_client,
            "smtp": open_smtp_client,
            "spamd": open_spamd_client,
            "lmtp": open_lmtp_client,
        }
        contenders = {
            name: partial(run_load, clients[name], deployment.get_address(name), mail, [deployment.process.pid])
            for name in frontends
        }
        rspamd_load = partial(run_load, open_milter_client, rspamd.milter_port, mail, rspamd.pids)
        results = run_alternately(self.run_count, rspamd=rspamd_load, **contenders)
        for name in frontends:
            work = f"CPU, {'proxy' if name == 'smtp' else name}, {title}"
            self.add_row(work, results[name].cpu_ms, results["rspamd"].cpu_ms, "ms", rspamd_name)

    def measure_classifier(self):
        rspamd, _ = self.bayes_rspamd
        large_mail = [workloads.add_attachment(self.small_mail[size], size * 1_000_000) for size in range(1, 11)] * 4
        lmtp = {"listen": f"127.0.0.1:{find_free_port()}", "relay": f"127.0.0.1:{self.start_sink('-L')}"}
        with self.create_deployment("classifier", history={"retention_days": 0}, lmtp=lmtp) as deployment:
            for name, mail, frontends in (
                ("modern mail", self.modern_mail, ("milter", "smtp", "lmtp", "spamd")),
                ("older mail", self.small_mail, ("milter", "smtp", "lmtp", "spamd")),
                ("phishing", workloads.load_modern_mail(["phishing"], 500), ("milter",)),
                ("attachments", large_mail, ("milter", "smtp")),
            ):
                title = f"classifier only: {_describe_mail(name, mail)}"
                self.compare_cpu(title, mail, deployment, frontends, rspamd, "rspamd's Bayes")

    def measure_all_checks(self):
        mail, records = workloads.sign_mail(self.modern_mail)
        with (
            run_nsd(records) as nameserver,
            Rspamd(self.directory / "stock", stock_nameserver=nameserver) as rspamd,
            self.create_deployment(
                "all-checks",
                authentication={"enabled": True},
                dns={"nameservers": [nameserver]},
                local_domains=["example.test"],
                web={"listen": f"127.0.0.1:{find_free_port()}"},
            ) as deployment,
        ):
            rspamd.train_on_mail(self.training_mail)
            title = f"all checks and history: {_describe_mail('signed modern mail', mail)}"
            self.compare_cpu(title, mail, deployment, ["milter"], rspamd, "stock rspamd")
            # Both must really have verified the signatures.
            assert deployment.read_metric("signals_total", name="DKIM_PASS") > 0.95 * len(mail) * self.run_count
            assert "R_DKIM_ALLOW" in rspamd.scan_message(mail[0])
            memory = measure_pss_megabytes(deployment.process.pid), measure_pss_megabytes(*rspamd.pids)
            self.add_row("Memory (PSS) after that, one worker and the console", *memory, "MB", "stock rspamd and Redis")

    def measure_postfix(self):
        deployment, idle_port = self.create_deployment("postfix", workers="auto"), find_free_port()
        milters = {"ours": deployment.get_address("milter"), "idle": f"127.0.0.1:{idle_port}"}
        postfix, ports = Postfix(self.sink_port), {name: find_free_port() for name in milters}
        with (postfix.config_directory / "master.cf").open("a") as services:
            for name, milter in milters.items():
                services.write(f"127.0.0.1:{ports[name]} inet n - n - - smtpd -o smtpd_milters=inet:{milter}\n")

        def send_through_postfix(name):
            """The rate counts until the last message has left the queue."""
            started = time.perf_counter()
            load = run_load(open_smtp_client, ports[name], self.small_mail)
            wait_until(lambda: not postfix.count_queued())
            return load._replace(per_second=len(self.small_mail) / (time.perf_counter() - started))

        idle_milter = run_process(sys.executable, "-m", "benchmarks.idle_milter", idle_port)
        self.callback(shutil.rmtree, postfix.directory, ignore_errors=True)  # the mount point outlives Postfix
        with (
            deployment,
            idle_milter,
            mount_new_filesystem(postfix.directory / "queue", self.directory / "disk"),
            postfix,
        ):
            wait_until(lambda: is_listening(idle_port))
            loads = run_alternately(self.run_count, **{name: partial(send_through_postfix, name) for name in milters})
        rates = loads["ours"].per_second, loads["idle"].per_second
        self.add_row("Postfix's rate with the milter, older mail", *rates, "/s", "a milter that scans nothing")

    def measure_check(self):
        bogofilter, directory = peers.Bogofilter(self.directory / "bogofilter"), self.directory / "messages"
        bogofilter.train_on_mail(self.training_mail)
        directory.mkdir()
        sources = self.training_mail + corpora.list_messages("spamassassin", "test")
        paths = [shutil.copyfile(sources[n % len(sources)][0], directory / f"{n:05}.eml") for n in range(30_000)]
        os.sync()
        costs = run_alternately(
            self.run_count,
            ours=partial(measure_command, self.trained.build_command("check", directory)),
            bogofilter=partial(
                measure_command, [*bogofilter.command, "-TT"], "".join(f"{path}\n" for path in paths).encode()
            ),
        )
        self.add_row("CPU, `check` on 30,000 messages", costs["ours"].cpu, costs["bogofilter"].cpu, "s", "bogofilter")
        costs = run_alternately(
            9,
            ours=partial(measure_command, self.trained.build_command("check", paths[0])),
            python=partial(measure_command, [sys.executable, "-c", "import numpy"]),
        )
        times = 1000 * costs["ours"].wall, 1000 * costs["python"].wall
        self.add_row("Time, `check` on one message", *times, "ms", "Python importing NumPy")

    def measure_train(self):
        _, rspamd_cpu = self.bayes_rspamd
        tenfold = workloads.write_tenfold_corpus(self.training_mail, self.directory / "tenfold")
        small = run_alternately(self.run_count, ours=partial(self.run_training, self.training_directory))["ours"]
        self.add_row("CPU, `train` on 4,132 messages", small.cpu, rspamd_cpu, "s", "rspamd")
        large = self.run_training(tenfold)
        self.add_row("CPU, `train` on 41,320 messages", large.cpu, small.cpu, "s", "4,132 messages")
        peaks = (
            self.run_training(each, watch_memory=True).peak_megabytes for each in (tenfold, self.training_directory)
        )
        self.add_row("Peak memory (PSS) of that", *peaks, "MB", "4,132 messages")

    def measure_dovecot(self):
        baseline, with_learning = dovecot.measure_moves(100, self.run_count)
        self.add_row("Time for each of 100 messages moved to Junk", with_learning, baseline, "ms", "without learning")

    def run_training(self, mail, watch_memory=False):
        with create_shared_directory() as directory:
            command = Deployment(directory).build_command("train", "--ham", mail / "ham", "--spam", mail / "spam")
            return measure_command(command, watch_memory=watch_memory)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", choices=PARTS, help=f"{', '.join(PARTS)}; by default all")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    install_rspamd()
    enter_loopback_namespace()
    compileall.compile_dir(corpora.ROOT / "mailfilter", quiet=1)  # as pip does; a checkout may have no bytecode
    print_machine()
    print(
        f"rspamd {get_rspamd_version()},", ", ".join(f"{n} {peers.get_version(n)}" for n in ("bogofilter", "postfix"))
    )
    with Benchmark(arguments.runs) as benchmark:
        for part in arguments.parts or PARTS:
            getattr(benchmark, f"measure_{part.replace('-', '_')}")()
    print_table(("Work", "mailfilter", "Against", "Ratio"), benchmark.rows)


if __name__ == "__main__":
    main()
