"""List the domains for which Postfix accepts mail."""

import re
from pathlib import Path
from typing import NamedTuple

from mailfilter.core.errors import UnavailableError
from mailfilter.deployment.postfix.instance import PostfixInstance
from mailfilter.deployment.postfix.syntax import split_list

_PARAMETERS = ("mydestination", "virtual_mailbox_domains", "virtual_alias_domains", "relay_domains")
_ENUMERABLE_TABLE_TYPES = ("hash", "btree", "lmdb", "cdb", "dbm", "texthash", "inline")
_DOMAIN = re.compile(r"(?!localhost\.)\w[\w-]*(?:\.[\w-]+)+(?<!\.localdomain)")


class LocalDomains(NamedTuple):
    names: list[str]
    unlisted_tables: list[str]  # SQL, LDAP and pattern tables, whose keys postmap cannot enumerate


def read_local_domains(instance: PostfixInstance) -> LocalDomains:
    pending = split_list(" ".join(instance.read_parameters("-x", *_PARAMETERS).values()))
    visited, unlisted_tables = set(), []
    while pending:
        item = pending.pop()
        if item in visited:
            continue
        visited.add(item)
        try:
            pending += _expand_item(instance, item)
        except OSError, UnavailableError:
            unlisted_tables.append(item)
    return LocalDomains(sorted({item.lower() for item in visited if _DOMAIN.fullmatch(item)}), sorted(unlisted_tables))


def _expand_item(instance: PostfixInstance, item: str) -> list[str]:
    if item.startswith("/"):
        return split_list(re.sub(r"#.*", "", Path(item).read_text(errors="replace")))
    if ":" not in item or item.startswith("!"):
        return []
    table = item.removeprefix("proxy:")
    if table.partition(":")[0] not in _ENUMERABLE_TABLE_TYPES:
        raise UnavailableError(f"cannot enumerate {table}")
    keys = (line.partition("\t")[0] for line in instance.run_program("postmap", "-s", table).splitlines())
    return list(filter(_DOMAIN.fullmatch, keys))
