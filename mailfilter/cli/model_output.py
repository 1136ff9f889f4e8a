"""How commands describe a model."""

import time
from collections.abc import Sequence

import click

from mailfilter.classifier.model import ModelInfo
from mailfilter.cli.shared import print_note
from mailfilter.core.config import Config
from mailfilter.services.fitting import FitSummary
from mailfilter.services.publishing import FOREIGN_MODEL_TEXT
from mailfilter.services.status import find_training_shortfall

_MAX_DIGESTS_SHOWN = 20


def describe_model(info: ModelInfo) -> str:
    starter = f", starter share {info.starter_share:.0%}" if info.starter_share else ""
    return (
        f"{info.settings.kind}, fitted on {info.ham:,} ham and {info.spam:,} spam, "
        f"{info.vocabulary:,} {'words' if info.settings.kind == 'multinomial' else 'features'}, "
        f"alpha {info.alpha:g}{starter}"
    )


def format_time(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(timestamp))


def print_fit_summary(config: Config, summary: FitSummary | None) -> None:
    if not summary:
        return
    print_damaged_records(summary.damaged_digests)
    if not summary.is_published:
        print_note(FOREIGN_MODEL_TEXT)
        return
    click.echo(f"model {config.model_file}: {describe_model(summary.info)}")
    if shortfall := find_training_shortfall(summary.info):
        print_note(shortfall.text)


def print_damaged_records(
    digests: Sequence[bytes], remedy: str = "train on that mail again, or run `mailfilter prune --damaged`"
) -> None:
    if digests:
        names = [digest.hex() for digest in digests[:_MAX_DIGESTS_SHOWN]] + ["..."] * (
            len(digests) > _MAX_DIGESTS_SHOWN
        )
        print_note(f"skipped {len(digests):,} damaged records ({', '.join(names)}); {remedy}")
