"""`train --mailbox` against real Dovecot, over IMAP and through doveadm."""

import subprocess
from contextlib import contextmanager

import pytest

from mailfilter.clients import imap
from mailfilter.services.reading import SourceReader
from tests.harness.daemon import Deployment
from tests.harness.dovecot import PASSWORD, Dovecot, get_release
from tests.harness.mailboxes import parse_summary, read_stored_labels, write_file
from tests.harness.requirements import require_programs
from tests.harness.samples import build_sample, build_samples_of_kind
from tests.harness.store import FAST_CLASSIFIER
from tests.harness.system import wait_until

SPECIAL_USE = {"Blocked": r"\Junk", "Gone": r"\Trash"}
ENCRYPTED_MDBOX_SETTINGS = {
    "2.3": """
mail_location = mdbox:~/mdbox
mail_plugins = zlib mail_crypt
plugin {{
  zlib_save = lz4
  mail_crypt_global_private_key = <{directory}/private.pem
  mail_crypt_global_public_key = <{directory}/public.pem
  mail_crypt_save_version = 2
}}
""",
    "2.4": """
mail_driver = mdbox
mail_plugins = mail_compress mail_crypt
mail_compress_write_method = lz4
crypt_global_public_key_file = {directory}/public.pem
crypt_global_private_key main {{
  crypt_private_key_file = {directory}/private.pem
}}
""",
}


@pytest.fixture
def start_dovecot(monkeypatch):
    require_programs("dovecot", "doveadm", "openssl", root=True)

    @contextmanager
    def start_server(**options):
        with Dovecot(users=["kim", "lee"], tls=True, **options) as dovecot, monkeypatch.context() as patch:
            for name, value in dovecot.build_client_environment().items():
                patch.setenv(name, value)
            yield dovecot, f"imaps://kim@127.0.0.1:{dovecot.tls_port}"

    return start_server


def run_doveadm(*arguments):
    return subprocess.run(["doveadm", *arguments], capture_output=True, text=True, check=True).stdout


def append_messages(dovecot, user, mailbox, messages, flags=None):
    with dovecot.connect_imap(user) as session:
        session.create(f'"{mailbox}"')
        for message in messages:
            assert session.append(f'"{mailbox}"', flags, None, message)[0] == "OK"


def fill_account(dovecot, junk="Junk", trash="Trash"):
    """4 ham and 4 spam, and mail that must not be learned."""
    eight_bit = build_sample("ham", 3) + b"caf\xe9\r\n"
    append_messages(dovecot, "kim", "INBOX", [*build_samples_of_kind("ham", 3), eight_bit, build_sample("spam", 0)])
    append_messages(dovecot, "kim", "INBOX", [build_sample("spam", 1)], "($Junk)")
    append_messages(dovecot, "kim", "INBOX", [build_sample("spam", 8)], r"(\Deleted)")
    append_messages(dovecot, "kim", junk, [build_sample("spam", 0).replace(b"Subject: ", b"Subject: [SPAM] ")])
    append_messages(dovecot, "kim", f"{junk}.2025", [build_sample("spam", 2)])
    append_messages(dovecot, "kim", "&BCEEPwQwBDw-", [build_sample("spam", 3)])
    append_messages(dovecot, "kim", trash, [build_sample("spam", 9)])
    append_messages(dovecot, "kim", "Sent", [build_sample("ham", 9)])


def train_new_store(directory, source):
    deployment = Deployment(directory, classifier=FAST_CLASSIFIER)
    deployment.run_command("train", "--mailbox", source)
    return read_stored_labels(deployment)


def test_every_access_method_gives_the_same_store(start_dovecot, tmp_path, shared_directory):
    with start_dovecot() as (dovecot, url):
        fill_account(dovecot)
        maildir = dovecot.directory / "home/kim/Maildir"
        filenames = sorted(maildir.rglob("*,S=*"))
        expected = train_new_store(tmp_path / "files", maildir)
        assert sorted(expected.values()) == [False] * 4 + [True] * 4
        assert train_new_store(tmp_path / "imap", url) == expected
        assert train_new_store(tmp_path / "doveadm", "doveadm:kim") == expected
        assert sorted(maildir.rglob("*,S=*")) == filenames  # flags are part of the names

    for command in (
        "openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out private.pem",
        "openssl pkey -in private.pem -pubout -out public.pem",
        "chmod 644 private.pem",
    ):
        subprocess.run(command.split(), cwd=shared_directory, check=True)
    settings = ENCRYPTED_MDBOX_SETTINGS[get_release()[:3]].format(directory=shared_directory)
    with start_dovecot(special_use=SPECIAL_USE, settings=settings) as (dovecot, _):
        fill_account(dovecot, junk="Blocked", trash="Gone")
        assert b"CRYPTED" in next(dovecot.directory.rglob("m.1")).read_bytes()
        assert train_new_store(tmp_path / "mdbox", "doveadm:*") == expected
        result = Deployment(tmp_path / "refused").run_command(
            "train", "--mailbox", dovecot.directory / "home/kim", ok=False
        )
        assert (result.returncode, "doveadm:" in result.err) == (65, True)


def test_resumes_by_uid(start_dovecot, deployment):
    deployment.update_config(classifier=FAST_CLASSIFIER)
    with start_dovecot() as (dovecot, url):
        fill_account(dovecot)
        deployment.run_command("train", "--mailbox", url, "--dry-run")
        assert "8 new" in deployment.run_command("train", "--mailbox", url).out
        append_messages(dovecot, "kim", "INBOX", [build_sample("ham", 20)])
        run_doveadm("flags", "add", "-u", "kim", "$Junk", "mailbox", "INBOX", "uid", "1")
        output = deployment.run_command("train", "--mailbox", url).out
        assert "2 new or relabelled" in output
        assert (f"{url}/INBOX", "skip", 5, "read by an earlier run") in parse_summary(output)
        run_doveadm("mailbox", "update", "-u", "kim", "--uid-validity", "7", "INBOX")
        assert (f"{url}/INBOX", "ham", 5, "") in parse_summary(deployment.run_command("train", "--mailbox", url).out)


def test_selects_mailboxes_by_url_and_exclude(start_dovecot, deployment):
    with start_dovecot() as (dovecot, url):
        fill_account(dovecot)
        arguments = ["--ham", url, "--spam", f"{url}/Trash", "--exclude", "junk", "--dry-run"]
        rows = parse_summary(deployment.run_command("train", *arguments).out)
        assert (f"{url}/Trash", "spam", 1, "") in rows
        assert (f"{url}/Junk/2025", "skip", 0, "matches --exclude") in rows
        assert (f"{url}/Спам", "skip", 1, "junk, given as ham") in rows
        assert len(deployment.check_mail(f"{url}/Junk")) == 2


def test_reconnects_after_disconnect(start_dovecot, monkeypatch):
    monkeypatch.setattr(imap, "_FETCH_MESSAGE_COUNT", 1)
    expected = build_samples_of_kind("ham", 3)
    with start_dovecot() as (dovecot, url):
        append_messages(dovecot, "kim", "INBOX", expected)
        messages = SourceReader(lambda _: PASSWORD).read_messages(url)
        first = next(messages)
        run_doveadm("kick", "kim")
        wait_until(lambda: "kim" not in run_doveadm("who"))
        assert [message.raw for message in (first, *messages)] == expected


def test_errors_name_the_cause_and_never_the_password(start_dovecot, deployment, tmp_path, monkeypatch):
    def run_failing(source, *options):
        result = deployment.run_command("train", "--mailbox", source, *options, ok=False)
        assert "hunter2" not in result.out + result.err
        return result.returncode, result.err

    with start_dovecot() as (_, url):
        for source, options, expected_status, expected_text in (
            (url, ["--password-file", write_file(tmp_path / "password", b"hunter2\r\n")], 77, "rejected"),
            (url.replace("kim", "kim:hunter2"), [], 65, "without a password"),
            (url.replace("imaps://kim", "imap://kim:hunter2"), [], 65, "imaps://"),
            (f"{url}/Missing", [], 65, "no mailbox is named"),
            ("doveadm:nobody", [], 75, "Unknown user"),
            ("doveadm:x*", [], 65, "no user matches"),
        ):
            status, error = run_failing(source, *options)
            assert (status, expected_text in error) == (expected_status, True), error
        monkeypatch.delenv("SSL_CERT_FILE")
        assert "certificate verification failed" in run_failing(url)[1]
    assert not deployment.model_file.parent.exists()
