"""From a verdict to what is done with the message. Front ends carry out a Decision and make none."""

import copy
from collections.abc import Sequence
from enum import StrEnum, auto

import msgspec

from mailfilter.filtering.context import ScanContext
from mailfilter.filtering.pipeline import compute_verdict
from mailfilter.filtering.recipients import RecipientPolicy, normalize_recipient
from mailfilter.filtering.verdict import Label, Verdict


class Action(StrEnum):
    """Up to REJECT, from the most lenient to the least."""

    SKIP = auto()  # unchanged: the recipient has opted out, or the mail is outbound
    DRY_RUN = auto()
    ACCEPT = auto()
    TAG = auto()
    QUARANTINE = auto()
    REJECT = auto()
    HOLD = auto()  # outbound mail, in the MTA's hold queue
    DEFER = auto()
    REFUSE = auto()  # by the next hop


_SEVERITY = {action: index for index, action in enumerate(Action)}


class Decision(msgspec.Struct, frozen=True, gc=False):
    verdict: Verdict
    action: Action
    intended_action: Action  # what the verdict calls for; differs from `action` for SKIP and DRY_RUN
    policy: RecipientPolicy
    subject_tag: str | None

    @property
    def edits_headers(self) -> bool:
        return self.action is Action.ACCEPT or self.action is Action.TAG


def decide_action(context: ScanContext, recipients: Sequence[str], allowed_actions: frozenset[Action]) -> Decision:
    """For one copy of the message, the most lenient of its recipients' decisions.

    `allowed_actions` holds those beyond tagging that the front end can carry out.
    """
    if len(recipients) <= 1:
        return _decide_for_recipient(context, recipients[0] if recipients else "", allowed_actions)
    decisions = [_decide_for_recipient(context, recipient, allowed_actions) for recipient in recipients]
    decision = min(decisions, key=_rank_severity)
    if any(other.subject_tag != decision.subject_tag for other in decisions):
        return copy.replace(decision, subject_tag=None)  # one recipient's tag would reveal them to the others
    return decision


def override_action(decision: Decision, action: Action) -> Decision:
    """For a reason other than the verdict. A dry run still changes nothing."""
    return copy.replace(decision, action=Action.DRY_RUN if decision.policy.dry_run else action, intended_action=action)


def _rank_severity(decision: Decision) -> tuple[int, int, float]:
    verdict = decision.verdict
    return _SEVERITY[decision.action], _SEVERITY[decision.intended_action], verdict.score - verdict.required


def _decide_for_recipient(context: ScanContext, recipient: str, allowed_actions: frozenset[Action]) -> Decision:
    resources = context.resources
    is_outbound = context.envelope.login and not resources.config.milter.scan_authenticated
    policy = context.policy if is_outbound else resources.policies.resolve_policy(recipient)
    verdict = compute_verdict(context, recipient, policy)
    action = intended_action = _select_action(verdict, policy, recipient, allowed_actions)
    if is_outbound or not policy.enabled:
        action = Action.SKIP
    elif policy.dry_run:
        action = Action.DRY_RUN
    subject_tag = policy.subject_tag if verdict.label is Label.SPAM else None
    return Decision(verdict, action, intended_action, policy, subject_tag)


def _select_action(
    verdict: Verdict, policy: RecipientPolicy, recipient: str, allowed_actions: frozenset[Action]
) -> Action:
    if verdict.label is not Label.SPAM:
        return Action.ACCEPT
    for action, threshold in ((Action.REJECT, policy.reject_score), (Action.QUARANTINE, policy.quarantine_score)):
        if threshold is not None and verdict.score >= threshold and action in allowed_actions:
            return action if verdict.may_reject and not _is_protected(recipient, policy) else Action.TAG
    return Action.TAG


def _is_protected(recipient: str, policy: RecipientPolicy) -> bool:
    address = normalize_recipient(recipient)
    names = (address, address.rpartition("@")[0], *policy.scopes[2:], recipient.lower())
    return any(entry.lower() in names for entry in policy.never_reject_to)
