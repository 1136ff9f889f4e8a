"""How often DECEPTIVE_LINK and DANGEROUS_ATTACHMENT fire on the modern corpus: python -m benchmarks.content_signals"""

from collections import Counter
from pathlib import Path

from mailfilter.core.config_file import build_config
from mailfilter.filtering.checks import attachments, links
from mailfilter.filtering.context import Envelope, Resources, ScanContext
from mailfilter.mail.content import extract_content
from mailfilter.mail.mime import parse_message
from tests.harness.corpora import unpack_corpus


def main():
    resources = Resources(build_config({"state_dir": "."}, Path()), None)
    policy = resources.policies.resolve_policy("")
    message_counts, signal_counts = Counter(), Counter()
    for path in sorted(unpack_corpus("modern").glob("*/*/*.eml")):
        raw, label = path.read_bytes(), path.parent.name
        content = extract_content(parse_message(raw))
        context = ScanContext(raw, content.message, content, Envelope(), resources, None, policy)
        message_counts[label] += 1
        signal_counts.update(
            (signal.name, label) for check in (attachments, links) for signal in check.run_check(context)
        )
    for name in (*attachments.AttachmentSignal, *links.LinkSignal):
        for label, message_count in sorted(message_counts.items()):
            count = signal_counts[name, label]
            print(f"{name}: {count} of {message_count} {label} ({count / message_count:.2%})")


if __name__ == "__main__":
    main()
