"""A label, and the SQL that decides which of a message's labels counts.

Labels are only added or deleted, never changed, so deleting one restores what was before. Of one user's labels on a
message the newest is current. The newest current correction decides, else the current training label. A personal
correction is left out until `CONSENSUS_USER_COUNT` accounts have made one against the same sender.
"""

from typing import NamedTuple

TRAINING_USER = ""  # the user_name of what `train` adds
CONSENSUS_USER_COUNT = 3


class Label(NamedTuple):
    digest: bytes
    user_name: str
    created: float
    is_spam: int
    account: str = ""  # whose daily cap it counts against
    recipient: str = ""  # the address whose stored lists it changes, if any
    sender_key: str = ""  # the authenticated sender, if known
    history_id: str = ""
    is_personal: int = 0
    is_suspect: int = 0
    source: str = ""
    batch_id: int = 0  # of the `train` or `import` run; pending while above store.last_batch_id
    revision: int = 0  # of the store, for a correction that belongs to no batch


LABEL_COLUMNS = ", ".join(Label._fields)
INSERT_LABEL = f"INSERT INTO labels ({LABEL_COLUMNS}) VALUES ({', '.join('?' * len(Label._fields))})"
# A message is as old as its Date says, or as its label if that is a correction or the Date is missing or in the future.
MESSAGE_TIME = "CASE WHEN user_name = '' AND sent > 0 AND sent < created THEN sent ELSE created END"


def select_current_labels(
    condition: str = "TRUE", include_pending: bool = False, max_revision: int | None = None
) -> str:
    """With `max_revision`, as if no correction had been made after that revision of the store."""
    is_visible = f"batch_id <= (SELECT last_batch_id + {int(include_pending)} FROM store)"
    if max_revision is not None:
        is_visible += f" AND revision <= {max_revision:d}"
    return f"""SELECT {LABEL_COLUMNS} FROM labels WHERE {condition} AND {is_visible} AND NOT EXISTS (
        SELECT 1 FROM labels AS newer WHERE newer.digest = labels.digest AND newer.user_name = labels.user_name
        AND newer.created > labels.created AND {is_visible})"""


def define_deciding_labels(
    corrections_only: bool = False, include_pending: bool = False, max_revision: int | None = None
) -> str:
    """A WITH clause that defines `deciding`, with one row for each message that has a shared label."""
    corrections = select_current_labels("user_name > ''", include_pending, max_revision)
    candidates = corrections if corrections_only else select_current_labels("TRUE", include_pending, max_revision)
    return f"""WITH deciding AS (SELECT * FROM (
        SELECT *, ROW_NUMBER() OVER (PARTITION BY digest ORDER BY user_name = '', created DESC, user_name) AS priority
        FROM ({candidates}) AS candidates
        WHERE is_personal = 0 OR sender_key IN (
            SELECT sender_key FROM ({corrections}) AS votes WHERE is_personal = 1
            GROUP BY sender_key HAVING COUNT(DISTINCT account) >= {CONSENSUS_USER_COUNT})
    ) AS ranked WHERE priority = 1)"""
