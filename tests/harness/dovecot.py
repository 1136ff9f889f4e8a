"""A private Dovecot 2.3 or 2.4 with IMAP and LMTP. It touches nothing in /etc.

Every user name exists and has the password PASSWORD, unless `users` lists the accounts; `doveadm -A` and user
patterns need that list. MAILFILTER_DOVECOT_WRAPPER is a command prefix that selects another Dovecot installation.
"""

import imaplib
import os
import shlex
import shutil
import ssl
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from mailfilter.core.shipped import get_shipped_path
from tests.harness.system import find_free_port, find_program, is_listening, wait_until

PASSWORD = "secret"
SERVICE_GROUP = "mail"  # replaces the group mailfilter; the mail user is not a member

_COMMON_SETTINGS = """
base_dir = {directory}/run
state_dir = {directory}/state
log_path = {directory}/log
protocols = imap lmtp
listen = 127.0.0.1
postmaster_address = postmaster@example.test
auth_failure_delay = 0
service anvil {{
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {port}
  }}
  inet_listener imaps {{
    port = {tls_port}
  }}
}}
namespace inbox {{
  inbox = yes
  prefix = {prefix}
  separator = .
{mailboxes}}}
"""
_VERSION_SETTINGS = {
    "2.3": """
disable_plaintext_auth = no
mail_location = maildir:~/Maildir
passdb {{
  driver = static
  args = password={password}
}}
""",
    "2.4": """dovecot_config_version = {release}
dovecot_storage_version = {release}
auth_allow_cleartext = yes
mail_driver = maildir
mail_path = ~/Maildir
passdb static {{
  password = {password}
}}
""",
}
_ANY_USER_DATABASE = {
    "2.3": "userdb {{\n driver = static\n args = uid=nobody gid=nogroup home={directory}/home/%u\n}}\n",
    "2.4": "userdb static {{\n fields {{\n uid = nobody\n gid = nogroup\n home = {directory}/home/%{{user}}\n }}\n}}\n",
}
_LISTED_USER_DATABASE = {
    "2.3": "userdb {{\n driver = passwd-file\n args = {directory}/users\n}}\n",
    "2.4": "userdb passwd-file {{\n passwd_file_path = {directory}/users\n}}\n",
}
_TLS_SETTINGS = {
    "2.3": "ssl = yes\nssl_cert = <{directory}/certificate.pem\nssl_key = <{directory}/key.pem\n",
    "2.4": "ssl = yes\nssl_server_cert_file = {directory}/certificate.pem\nssl_server_key_file = {directory}/key.pem\n",
}


def build_command(program, *arguments):
    wrapper = shlex.split(os.environ.get("MAILFILTER_DOVECOT_WRAPPER", ""))
    return [*wrapper, program if wrapper else find_program(program), *map(str, arguments)]


@cache
def get_release():
    return subprocess.check_output(build_command("dovecot", "--version"), text=True).split()[0]


class Dovecot:
    """`special_use` maps mailbox names to attributes. With `tls`, `tls_port` serves `certificate_path`."""

    def __init__(self, users=(), special_use=None, prefix="", auto="subscribe", tls=False, settings=""):
        self.directory = Path(tempfile.mkdtemp(prefix="dovecot-"))
        self.directory.chmod(0o755)
        self.config_path, self.certificate_path = self.directory / "dovecot.conf", self.directory / "certificate.pem"
        self.lmtp_path = self.directory / "run" / "lmtp"
        self.port, self.tls_port = find_free_port(), find_free_port() if tls else 0
        self.version = get_release()[:3]
        self._process = None
        (self.directory / "home").mkdir()
        shutil.chown(self.directory / "home", "nobody")
        (self.directory / "users").write_text(
            "".join(f"{user}::nobody:nogroup::{self.directory}/home/{user}\n" for user in users)
        )
        if tls:
            self._create_certificate()
        special_use = {"Junk": r"\Junk", "Trash": r"\Trash", "Sent": r"\Sent"} if special_use is None else special_use
        template = _VERSION_SETTINGS[self.version] + _COMMON_SETTINGS
        template += (_LISTED_USER_DATABASE if users else _ANY_USER_DATABASE)[self.version]
        template += _TLS_SETTINGS[self.version] if tls else "ssl = no\n"
        mailboxes = "".join(
            f'  mailbox "{name}" {{\n    auto = {auto}\n    special_use = {attribute}\n  }}\n'
            for name, attribute in special_use.items()
        )
        values = {"directory": self.directory, "port": self.port, "tls_port": self.tls_port, "prefix": prefix}
        self.config_path.write_text(
            template.format(**values, mailboxes=mailboxes, password=PASSWORD, release=get_release()) + settings
        )

    def __enter__(self):
        return self.start_server()

    def __exit__(self, *_):
        if self._process:
            self._process.terminate()
            self._process.wait()
        shutil.rmtree(self.directory, ignore_errors=True)

    def start_server(self):
        self._process = subprocess.Popen(build_command("dovecot", "-F", "-c", self.config_path))
        wait_until(lambda: is_listening(self.port) or self._process.poll() is not None)
        assert self._process.poll() is None, self.read_log()
        return self

    def install_sieve_scripts(self, state_directory):
        """Follow docs/dovecot.md, for a daemon whose `state_dir` is `state_directory`. Call it before `start`."""
        scripts = shutil.copytree(get_shipped_path("config/dovecot"), self.directory / "mailfilter-sieve")
        queue_directory, queue_script = state_directory / "feedback", scripts / "queue-feedback"
        wait_until(queue_directory.is_dir)  # the daemon creates it
        shutil.chown(queue_directory, group=SERVICE_GROUP)
        queue_script.write_text(queue_script.read_text().replace("/var/lib/mailfilter", str(state_directory)))
        settings = (scripts / f"dovecot-{self.version}.conf").read_text()
        settings = settings.replace("/etc/dovecot/mailfilter", str(scripts))
        settings = settings.replace("groups = mailfilter", f"groups = {SERVICE_GROUP}")
        settings = settings.replace("  mailfilter = yes", f"  {SERVICE_GROUP} = yes")
        self.config_path.write_text(self.config_path.read_text() + settings)
        self.run_program("sievec", scripts)
        return self

    def run_program(self, program, *arguments, stdin=None):
        """Run doveadm, doveconf or sievec with this configuration, and return its output."""
        command = build_command(program, "-c", self.config_path, *arguments)
        result = subprocess.run(command, input=stdin, capture_output=True)
        assert result.returncode == 0, result.stderr.decode() + self.read_log()
        return result.stdout.decode()

    def build_client_environment(self):
        """The variables with which mailfilter reads this server's mail, over IMAP and through doveadm."""
        command, script = shlex.join(build_command("doveadm", "-c", self.config_path)), self.directory / "bin/doveadm"
        script.parent.mkdir(exist_ok=True)
        script.write_text(f'#!/bin/sh\nPATH={shlex.quote(os.environ["PATH"])} exec {command} "$@"\n')
        script.chmod(0o755)
        return {
            "PATH": os.pathsep.join([str(script.parent), os.environ["PATH"]]),
            "SSL_CERT_FILE": str(self.certificate_path),
            "MAILFILTER_IMAP_PASSWORD": PASSWORD,
        }

    def connect_imap(self, user):
        """A logged-in session, usable as a context manager."""
        if self.tls_port:
            context = ssl.create_default_context(cafile=self.certificate_path)
            session = imaplib.IMAP4_SSL("127.0.0.1", self.tls_port, ssl_context=context)
        else:
            session = imaplib.IMAP4("127.0.0.1", self.port)
        session.login(user, PASSWORD)
        return session

    def read_log(self):
        path = self.directory / "log"
        return path.read_text(errors="replace") if path.exists() else ""

    def _create_certificate(self):
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=localhost"
        names = ["-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"]
        paths = ["-keyout", self.directory / "key.pem", "-out", self.certificate_path]
        subprocess.run([*command.split(), *names, *paths], check=True, capture_output=True)


def count_messages(session, mailbox):
    status, reply = session.select(f'"{mailbox}"')
    assert status == "OK", reply
    return int(reply[0])


def fetch_messages(session, mailbox):
    if not count_messages(session, mailbox):
        return []
    return [part[1] for part in session.fetch("1:*", "(BODY.PEEK[])")[1] if isinstance(part, tuple)]


def move_messages(session, source, target, sequence_set="*"):
    """By default, the newest message."""
    assert count_messages(session, source)
    status, reply = session.xatom("MOVE", sequence_set, f'"{target}"')
    assert status == "OK", reply
