"""Check the model and the stored records."""

import time
from collections.abc import Iterator

from mailfilter.core.config import Config
from mailfilter.core.errors import MailfilterError
from mailfilter.deployment.diagnostics.finding import Finding, Severity
from mailfilter.services.maintenance import find_damaged_records
from mailfilter.services.status import Component, NoticeKind, collect_status

_SECONDS_PER_DAY = 86400
_MAX_MODEL_AGE_DAYS = 90
_MAX_NAMED_RECORDS = 5
_TRAIN_COMMAND = "mailfilter train --mailbox PATH"
_REFIT_FIX = "`mailfilter train` refits the model from the store"
_PROBLEM_FIXES = {
    Component.STORE: "run doctor as root; check that the database is up and the disk is not full",
    Component.MODEL: _REFIT_FIX,
    Component.FIT: "`mailfilter train` repeats the fit and shows the error",
}
_NOTICE_FIXES = {
    NoticeKind.FOREIGN_MODEL: _REFIT_FIX,
    NoticeKind.OUTDATED_MODEL: _REFIT_FIX,
    NoticeKind.STORE_LOST: "restore the store with `mailfilter import FILE`, or train again",
    NoticeKind.REJECT_BLOCKED_BY_SETTING: "change that setting, or set policy.reject_score: null",
}


def check_model(config: Config) -> Iterator[Finding]:
    status = collect_status(config)
    for component, fix in _PROBLEM_FIXES.items():
        if problem := status.problems.get(component):
            yield Finding(Severity.FAULT, problem, fix)
    if status.model:
        age_days = (time.time() - status.model.created) / _SECONDS_PER_DAY
        stored_count = status.store.ham + status.store.spam if status.store else 0
        if stored_count and not status.model.ham + status.model.spam:
            text = f"the model is fitted on none of the {stored_count:,} messages in the store"
            yield Finding(Severity.WARNING, text, "wait for the daemon's refit, or run `mailfilter train`")
        elif age_days > _MAX_MODEL_AGE_DAYS:
            text = f"the model is {age_days:.0f} days old, and spam changes"
            yield Finding(Severity.WARNING, text, f"{_TRAIN_COMMAND}, with recent mail")
        else:
            counts = f"{status.model.ham:,} ham and {status.model.spam:,} spam"
            yield Finding(Severity.OK, f"model: {counts}, {age_days:.0f} days old")
    elif Component.MODEL not in status.problems:
        yield Finding(Severity.WARNING, "the filter has not learned any of this site's mail", _TRAIN_COMMAND)
    for notice in status.notices:
        yield Finding(Severity.WARNING, notice.text, _NOTICE_FIXES.get(notice.kind, _TRAIN_COMMAND))


def check_records(config: Config) -> Iterator[Finding]:
    try:
        damaged = find_damaged_records(config)
    except (MailfilterError, OSError) as error:
        yield Finding(Severity.WARNING, f"cannot verify the stored records: {error}", _PROBLEM_FIXES[Component.STORE])
        return
    if damaged:
        text = f"damaged records in the store ({len(damaged):,}): {', '.join(damaged[:_MAX_NAMED_RECORDS])}"
        yield Finding(Severity.FAULT, text, "mailfilter prune --damaged")
    else:
        yield Finding(Severity.OK, "stored records")
