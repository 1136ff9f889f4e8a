"""Reach a local Dovecot's users without their passwords.

`doveadm exec imap` gives a preauthenticated IMAP session on a pipe. Unlike `doveadm fetch`, it frames each message
by its length and reports special uses, and Dovecot decodes every storage format behind it.
"""

import shlex
import shutil
import subprocess
import tempfile

from imapclient import IMAPClient
from imapclient.exceptions import IMAPClientError

from mailfilter.core.errors import InputError, UnavailableError

_LIST_TIMEOUT_SECONDS = 300


def list_users(pattern: str) -> list[str]:
    """`pattern` is a user name, or has the wildcards `*` and `?`."""
    if not pattern or pattern.startswith("-"):
        raise InputError(f"expected doveadm:USER or a pattern such as 'doveadm:*', got doveadm:{pattern}")
    if "*" not in pattern and "?" not in pattern:
        return [pattern]
    command = [_find_doveadm(), "user", pattern]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=_LIST_TIMEOUT_SECONDS, check=True)
    except subprocess.TimeoutExpired as error:
        raise UnavailableError(f"doveadm:{pattern}: {error}") from None
    except subprocess.CalledProcessError as error:
        raise UnavailableError(f"doveadm:{pattern}: cannot list users: {error.stderr or error}") from None
    if not (users := sorted(result.stdout.splitlines())):
        raise InputError(f"doveadm:{pattern}: no user matches")
    return users


def open_session(user: str) -> IMAPClient:
    with tempfile.NamedTemporaryFile("r", errors="replace") as log:
        command = shlex.join([_find_doveadm(), "exec", "imap", "-u", user])
        try:
            return IMAPClient(f"exec {command} 2>{shlex.quote(log.name)}", ssl=False, stream=True)
        except IMAPClientError as error:
            raise UnavailableError(f"doveadm:{user}: cannot open the mailbox: {log.read() or error}") from None


def _find_doveadm() -> str:
    if not (path := shutil.which("doveadm")):
        raise UnavailableError("doveadm is not in PATH; run this on the Dovecot host, or use imaps://USER@HOST")
    return path
