"""The other filters, from their Debian packages. Call `enter_loopback_namespace` before using any of them."""

import contextlib
import os
import re
import shutil
import subprocess
from pathlib import Path

from benchmarks.rspamd import Rspamd as Rspamd


def _format_paths(mail, selected_label):
    return "".join(f"{path}\n" for path, is_spam in mail if selected_label in (None, is_spam)).encode()


class Bogofilter(contextlib.ExitStack):
    def __init__(self, directory):
        super().__init__()
        directory.mkdir()
        self.command = ["bogofilter", "-C", "-d", directory, "-b"]

    def train_on_mail(self, mail):
        for flag, is_spam in (("-n", False), ("-s", True)):
            subprocess.run([*self.command, flag], input=_format_paths(mail, is_spam), check=True)

    def score_mail(self, mail):
        """For each message, the Bayes score and whether the default settings call it spam."""
        lines = subprocess.run(
            [*self.command, "-TT"], input=_format_paths(mail, None), capture_output=True
        ).stdout.splitlines()
        return [(score, score >= 0.99) for score in (float(line.split()[-1]) for line in lines)]


class SpamAssassin(contextlib.ExitStack):
    _SCORE = """
        my $filter = Mail::SpamAssassin->new({rules_filename => $ARGV[0], site_rules_filename => $ARGV[1],
                                              userprefs_filename => '/dev/null', local_tests_only => 1});
        for my $path (map { chomp; $_ } <STDIN>) {
            open my $file, '<:raw', $path or die;
            my $status = $filter->check($filter->parse($file));
            printf "%.17g\\n", $status->{bayes_score} // 0.5;
            $status->get_message->finish; $status->finish;
        }"""

    def __init__(self, directory):
        super().__init__()
        self._site, self._rules = directory / "site", directory / "rules"
        shutil.copytree("/etc/spamassassin", self._site, ignore=shutil.ignore_patterns("sa-update*"))
        (self._site / "zz.cf").write_text(f"bayes_path {directory}/bayes\nbayes_auto_learn 0\nbayes_auto_expire 0\n")
        self._rules.mkdir()
        for name in ("10_default_prefs.cf", "20_aux_tlds.cf", "23_bayes.cf", "60_bayes_stopwords.cf"):
            shutil.copy(Path("/usr/share/spamassassin", name), self._rules)
        self._environment = os.environ | {"HOME": str(directory)}

    def train_on_mail(self, mail):
        for flag, is_spam in (("--ham", False), ("--spam", True)):
            command = ["sa-learn", "--local", f"--siteconfigpath={self._site}", flag, "--folders=-"]
            subprocess.run(
                command, input=_format_paths(mail, is_spam), env=self._environment, capture_output=True, check=True
            )

    def score_mail(self, mail):
        command = ["perl", "-MMail::SpamAssassin", "-e", self._SCORE, self._rules, self._site]
        done = subprocess.run(
            command, input=_format_paths(mail, None), env=self._environment, capture_output=True, check=True
        )
        return [(score, score >= 0.99) for score in map(float, done.stdout.split())]


def get_version(package):
    return re.sub(r"^\d+:|-.*", "", subprocess.check_output(["dpkg-query", "-Wf", "${Version}", package], text=True))
