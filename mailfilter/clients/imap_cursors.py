"""The last UID read from each IMAP mailbox, so that the next run fetches only newer messages."""

from typing import NamedTuple


class UidCursors(NamedTuple):
    states: dict[str, str]  # `SCOPE MAILBOX` to `UIDVALIDITY:UID`; the store keeps these strings
    scope: str = ""

    def get_last_uid(self, mailbox_name: str, uid_validity: int) -> int:
        """0 if the mailbox is new, or if the server has renumbered it (RFC 9051, 2.3.1.1)."""
        saved_validity, _, saved_uid = self.states.get(f"{self.scope} {mailbox_name}", "").partition(":")
        return int(saved_uid) if saved_validity == str(uid_validity) else 0

    def set_last_uid(self, mailbox_name: str, uid_validity: int, uid: int) -> None:
        self.states[f"{self.scope} {mailbox_name}"] = f"{uid_validity}:{uid}"
