from mailfilter.filtering.context import Envelope, Resources
from mailfilter.filtering.pipeline import Detail, add_evidence, create_context, run_message_checks, run_without_io
from mailfilter.filtering.policy import Action, decide_action
from mailfilter.mail.mime import parse_message


class Scanner:
    """The pipeline in the test's own process, for scans that make no DNS query."""

    def __init__(self, config, model):
        self.resources = Resources(config, model)

    def __call__(self, raw, explain=False, **envelope):
        context = self.run_checks(raw, **envelope)
        verdict = decide_action(context, context.envelope.recipients, frozenset()).verdict
        return add_evidence(context, verdict, Detail.EXPLANATION if explain else Detail.REPORT)

    def decide_action(self, raw, allowed_actions=frozenset(Action), **envelope):
        context = self.run_checks(raw, **envelope)
        return decide_action(context, context.envelope.recipients, frozenset(allowed_actions))

    def run_checks(self, raw, **envelope):
        context = create_context(self.resources, raw, parse_message(raw), Envelope(**envelope))
        return run_without_io(run_message_checks(context))
