"""One caller's view of the store. Every service that takes an `Access` keeps to its scope."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
lazy import tempfile

import msgspec

from mailfilter.core.config import Config
from mailfilter.core.config.policy import parse_scope
from mailfilter.core.errors import InputError, RefusedError
from mailfilter.filtering.recipients import SITE_SCOPE, normalize_recipient
from mailfilter.storage.connection import open_database
from mailfilter.storage.database import Database, database_exists
from mailfilter.storage.lists import is_within_scope
from mailfilter.storage.quarantine_spool import flush_spool, list_spool_files


class NotFoundError(InputError):
    """Also for what exists outside the caller's scope."""


class Access(msgspec.Struct, frozen=True):
    config: Config
    database: Database
    scope: str = SITE_SCOPE  # the operator's; or else a domain, or a normalized recipient

    @property
    def is_operator(self) -> bool:
        return self.scope == SITE_SCOPE

    @property
    def is_recipient(self) -> bool:
        return "@" in self.scope

    def narrow_scope(self, scope: str) -> Access:
        self.require_scope(scope)
        return Access(self.config, self.database, scope)

    def require_operator(self) -> None:
        if not self.is_operator:
            raise RefusedError("only the operator may do this")

    def require_scope(self, scope: str) -> None:
        """`scope` must be the caller's own, or lie within it."""
        if not is_within_scope(scope, self.scope):
            raise RefusedError(f"{scope or 'the whole site'} is outside the scope {self.scope}")


def parse_scope_name(text: str | None) -> str:
    """A domain or an address, normalized, with any +detail. None is the site."""
    try:
        return SITE_SCOPE if text is None else parse_scope(text.strip().strip("<>"))
    except ValueError:
        raise InputError(f"expected a recipient's address or domain, got {(text or '')[:100]!r}") from None


def parse_access_scope(text: str | None) -> str:
    """As `parse_scope_name`, without +detail: a recipient owns the mail to all of their detail addresses."""
    scope = parse_scope_name(text)
    return normalize_recipient(scope) if "@" in scope else scope


@contextmanager
def open_access(config: Config, scope: str = SITE_SCOPE, creates_store: bool = False) -> Iterator[Access]:
    """Held mail that is still on this node's disk is moved to the store first, so that the caller finds it."""
    with ExitStack() as stack:
        location, has_held_mail = config.store, bool(list_spool_files(config.state_dir))
        if not (creates_store or has_held_mail or database_exists(location)):
            location = str(Path(stack.enter_context(tempfile.TemporaryDirectory()), "empty.sqlite"))
        database = stack.enter_context(open_database(location))
        if has_held_mail:
            flush_spool(config.state_dir, database)
        yield Access(config, database, scope)
