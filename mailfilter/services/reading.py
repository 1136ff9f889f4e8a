"""Read mail from any source: a path, standard input, `imaps://USER@HOST` or `doveadm:USER_PATTERN`."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from mailfilter.clients.imap_cursors import UidCursors
from mailfilter.mail.sources.files import FileReader
from mailfilter.mail.sources.message import SourceMessage
lazy from mailfilter.clients import doveadm, imap
lazy from mailfilter.mail.tables import TableOptions, read_table

STANDARD_INPUT = "-"
_DOVEADM_PREFIX = "doveadm:"
_URL_SCHEME = re.compile(r"[a-z][a-z0-9+]+://|imaps?:.*@", re.IGNORECASE)

type PasswordProvider = Callable[[str], str]  # takes `imaps://USER@HOST`


class SourceReader:
    def __init__(
        self, get_password: PasswordProvider, exclude_patterns: Sequence[str] = (), spam_paths: Iterable[str] = ()
    ) -> None:
        """The directories in `spam_paths` are not entered."""
        self._files = FileReader(exclude_patterns, spam_paths)
        self._get_password, self._exclude_patterns = get_password, exclude_patterns
        self.skipped = self._files.skipped

    def read_messages(
        self,
        source: str,
        cursors: UidCursors | None = None,
        needs_body: Callable[[SourceMessage], bool] = lambda _: True,
    ) -> Iterator[SourceMessage]:
        """`cursors` and `needs_body` apply to IMAP and doveadm; see `imap.AccountReader`."""
        if source == STANDARD_INPUT:
            yield from self._files.read_standard_input(sys.stdin.buffer)
            return
        if source.startswith(_DOVEADM_PREFIX):
            users = doveadm.list_users(source.removeprefix(_DOVEADM_PREFIX))
            accounts = [(_DOVEADM_PREFIX + user, partial(doveadm.open_session, user), "") for user in users]
        elif is_url(source):
            url = imap.ImapUrl.parse_text(source)
            accounts = [(url.account, partial(imap.open_session, url, self._get_password(url.account)), url.mailbox)]
        else:
            yield from self._files.read_path(source)
            return
        cursors = cursors or UidCursors({})
        for account, open_connection, root_name in accounts:
            reader = imap.AccountReader(account, open_connection, cursors, needs_body, self._exclude_patterns)
            yield from reader.read_messages(root_name)
            self.skipped.update(reader.skipped)


def is_url(source: str) -> bool:
    return _URL_SCHEME.match(source) is not None


def list_imap_accounts(sources: Iterable[str]) -> list[str]:
    """Raises InputError for any URL that is not a valid `imaps://` one, so that the sources are safe to display."""
    return [imap.ImapUrl.parse_text(source).account for source in sources if is_url(source)]


def read_table_rows(path: str, options: TableOptions) -> Iterator[tuple[SourceMessage, bool]]:
    """Each row, with whether it is spam."""
    for number, row in enumerate(read_table(path, options), 1):
        yield SourceMessage(f"{path}#{number}", row.text), row.is_spam
