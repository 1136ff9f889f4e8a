"""The `policy` and `lists` sections."""

from pathlib import Path
from typing import Annotated

from msgspec import UNSET, Meta, UnsetType, field

from mailfilter.core.config.base import Score, Section, validate_networks
from mailfilter.core.list_entries import EntryType, parse_list_entry

ReplyText = Annotated[str, Meta(pattern=r"^[ -~]{1,200}\Z")]
SubjectTag = Annotated[str, Meta(pattern=r"^(?!.*=\?) *[!-~][ -~]{0,49}\Z")]


class SenderList(Section, frozen=True):
    senders: tuple[str, ...] = ()
    domains: tuple[str, ...] = ()
    networks: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        validate_networks(self.networks)
        for entry in self.senders:
            if "@" not in entry:
                raise ValueError(f"senders takes name@example.org or @example.org, got {entry!r}")
            parse_list_entry(entry)
        for entry in self.domains:
            if parse_list_entry(entry).type is not EntryType.DOMAIN:
                raise ValueError(f"domains takes a domain such as example.org, got {entry!r}")


class ScopeLists(Section, frozen=True):
    allow: SenderList = SenderList()
    block: SenderList = SenderList()


class Lists(ScopeLists, frozen=True):
    authserv_ids: tuple[str, ...] = ()


class PolicyOverride(Section, frozen=True):
    """A key that is UNSET is inherited."""

    enabled: bool | UnsetType = UNSET
    spam_score: Score | UnsetType = UNSET
    quarantine_score: Score | UnsetType | None = UNSET
    reject_score: Score | UnsetType | None = UNSET
    reject_text: ReplyText | UnsetType = UNSET
    never_reject_to: tuple[str, ...] | UnsetType = UNSET
    subject_tag: SubjectTag | UnsetType | None = UNSET
    dry_run: bool | UnsetType = UNSET
    lists: ScopeLists = ScopeLists()

    def __post_init__(self) -> None:
        _validate_thresholds(self)


class Policy(Section, frozen=True):
    enabled: bool = True
    spam_score: Score = 5.0
    quarantine_score: Score | None = None
    reject_score: Score | None = None
    reject_text: ReplyText = "Message rejected as spam"
    never_reject_to: tuple[str, ...] = ("postmaster", "abuse")
    subject_tag: SubjectTag | None = None
    dry_run: bool = False
    overrides: dict[str, PolicyOverride] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _validate_thresholds(self)
        scopes: dict[str, str] = {}
        for key in self.overrides:
            if (other_key := scopes.setdefault(parse_scope(key), key)) != key:
                raise ValueError(f"overrides has both {other_key!r} and {key!r}, which name the same recipients")

    def list_subject_tags(self) -> set[str]:
        """The site's and those of all overrides."""
        policies: list[Policy | PolicyOverride] = [self, *self.overrides.values()]
        return {policy.subject_tag.strip() for policy in policies if isinstance(policy.subject_tag, str)}


def parse_scope(text: str) -> str:
    """A recipient's address or domain, normalized. Raises ValueError."""
    entry = parse_list_entry(text)
    if entry.type is EntryType.NETWORK:
        raise ValueError(f"expected a recipient's address or domain, got {text!r}")
    return entry.value


def _validate_thresholds(policy: Policy | PolicyOverride) -> None:
    for name, score in (("quarantine_score", policy.quarantine_score), ("reject_score", policy.reject_score)):
        if isinstance(score, float) and isinstance(policy.spam_score, float) and score < policy.spam_score:
            raise ValueError(
                f"{name} ({score:g}) is below spam_score ({policy.spam_score:g}), but only spam is stopped"
            )
