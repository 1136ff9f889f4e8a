from pathlib import Path
from typing import Any

import click
import msgspec

from mailfilter.cli.labelled import (
    MultiSourceCommand,
    build_read_options,
    format_summary,
    get_sources,
    read_options,
    source_options,
)
from mailfilter.cli.shared import config_option, print_note, show_progress
from mailfilter.core import config_file
from mailfilter.core.errors import InputError
from mailfilter.core.files import write_atomically
from mailfilter.services.evaluation import summary
from mailfilter.services.evaluation.report import render_report
from mailfilter.services.evaluation.run import Evaluation, compute_learning_curve, evaluate_classifier
from mailfilter.services.evaluation.splits import SplitMethod, SplitOptions
from mailfilter.services.labelling import MailLabeller, MailSources, ReadOptions
from mailfilter.storage.records import LabelledRecord


@click.command("evaluate", cls=MultiSourceCommand)
@source_options()
@source_options("test-")
@click.option(
    "--split",
    type=click.Choice([method.value for method in SplitMethod]),
    default=SplitMethod.RANDOM.value,
    help="random: test on a tenth of the mail (the default). time: on the newest tenth. kfold: on all of it, in turn.",
)
@click.option("--folds", type=click.IntRange(2, 20), default=5, show_default=True, help="For --split kfold.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--json", "as_json", is_flag=True, help="One JSON object.")
@click.option("--report", type=click.Path(dir_okay=False, path_type=Path), help="Write an HTML page with charts.")
@read_options
@config_option
def evaluate_command(
    split: str, folds: int, seed: int, as_json: bool, report: Path | None, config_path: Path | None, **parameters: Any
) -> None:
    """Measure the classifier on your mail. Neither the store nor the model changes."""
    config, split_options = config_file.load_config(config_path), SplitOptions(SplitMethod(split), folds, seed)
    sources, test_sources = get_sources(parameters), get_sources(parameters, "test_")
    if not sources:
        raise InputError("nothing to evaluate: give --mailbox, --ham and --spam, or --labelled")
    if test_sources and split_options.method is SplitMethod.KFOLD:
        raise click.UsageError("--split kfold makes its own test sets; leave out the --test- options")
    options = build_read_options(config, parameters, sources, test_sources)
    mail = _read_records(sources, options)
    test_mail = _read_records(test_sources, options) if test_sources else {}
    if shared_count := len(mail.keys() & test_mail.keys()):
        print_note(f"{shared_count:,} test messages are in the training mail too, so the error rates are too low")

    evaluation = evaluate_classifier(config, [*mail.values()], [*test_mail.values()], split_options, show_progress)
    click.echo(msgspec.json.encode(evaluation.metrics) if as_json else _format_text(evaluation))
    if report:
        page = render_report(evaluation, compute_learning_curve(evaluation, seed, show_progress))
        write_atomically(report, page.encode(), mode=0o600)  # it quotes mail


def _read_records(sources: MailSources, options: ReadOptions) -> dict[bytes, LabelledRecord]:
    labeller = MailLabeller(options)
    mail = {item.record.digest: item for item in show_progress(labeller.read_records(sources), "Reading mail", None)}
    click.echo(format_summary(labeller.build_summary()) + "\n", err=True)
    if not mail:
        raise InputError(f"every message was skipped: {sources.format_options()}")
    return mail


def _format_text(evaluation: Evaluation) -> str:
    metrics = evaluation.metrics
    thresholds = [summary.THRESHOLD_HEADINGS, *summary.format_thresholds(metrics, evaluation.config.policy.spam_score)]
    confusion = [f"{'confusion matrix':16}{'ham':>9}{'unsure':>9}{'spam':>9}"]
    for label, row in metrics.confusion.items():
        confusion.append(f"true {label:11}" + "".join(f"{count:9,}" for count in row.values()))
    paragraphs = [
        summary.describe_outcome(metrics),
        [f"{score:14}{tagged:>28}{missed:>28}" for score, tagged, missed in thresholds],
        [", ".join(f"{part} {count:,}" for part, count in metrics.sizes.items())],
        confusion,
        [f"{name:21}{value}" for name, value in summary.format_metrics(metrics).items()],
        summary.suggest_next_steps(evaluation),
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs)
