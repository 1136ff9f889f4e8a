"""The standard test string, which every spam filter tags."""

from enum import auto

from mailfilter.filtering.context import ScanContext
from mailfilter.filtering.signal import Signal, SignalKind, SignalName

GTUBE_STRING = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"


class GtubeSignal(SignalName):
    GTUBE = auto(), 1000.0, "The message holds the standard test string for spam filters", SignalKind.OVERRIDE


def run_check(context: ScanContext) -> list[Signal]:
    content = context.content
    if GTUBE_STRING in f"{content.subject} {content.text} {content.hidden} {content.doubtful_text}":
        return [context.create_signal(GtubeSignal.GTUBE)]
    return []
