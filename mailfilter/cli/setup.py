import textwrap
from pathlib import Path

import click

from mailfilter.cli.shared import config_option, postfix_option
from mailfilter.core.config import SYSTEM_CONFIG, SYSTEM_STATE_DIR
from mailfilter.deployment.installer import Installer
from mailfilter.deployment.modes import IntegrationMode, Migration


@click.command("setup")
@click.argument("mode", type=click.Choice([mode.value for mode in IntegrationMode]), required=False)
@click.option("--apply", "should_apply", is_flag=True, help="Execute the steps. Without this, setup only shows them.")
@click.option("--undo", is_flag=True, help="Revert an earlier setup. The store is kept.")
@click.option("--shadow", is_flag=True, help="Run beside another spam filter, and change no mail.")
@click.option("--replace", is_flag=True, help="Take over inbound mail from another spam filter.")
@click.option(
    "--service",
    "service_names",
    multiple=True,
    metavar="NAME/TYPE",
    help="The SMTP server to filter, if not port 25's.",
)
@click.option(
    "--root",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write under this directory, and start nothing.",
)
@postfix_option
@config_option
def setup_command(
    mode: str | None,
    should_apply: bool,
    undo: bool,
    shadow: bool,
    replace: bool,
    service_names: tuple[str, ...],
    root: Path | None,
    postfix_dir: Path | None,
    config_path: Path | None,
) -> None:
    """Write the configuration, the systemd units and the service user, and connect Postfix.

    The default mode is the installed one, or else milter. Run it again to upgrade, repair or change the mode.
    """
    if shadow + replace + undo > 1:
        raise click.UsageError("give only one of --shadow, --replace and --undo")
    migration = Migration.SHADOW if shadow else Migration.REPLACE if replace else None
    installer = Installer(root, postfix_dir, None if config_path == SYSTEM_CONFIG else config_path)
    if undo:
        plan = installer.plan_undo()
    else:
        plan = installer.plan_install(IntegrationMode(mode) if mode else None, service_names, migration)

    if should_apply:
        plan.execute_steps(click.echo)
        if manual_steps := [step.description for step in plan.steps if not step.action]:
            click.echo("\n    ".join(["\nLeft for you to run:", *manual_steps]))
    else:
        for step in plan.steps:
            click.echo(f"{step.description}\n{textwrap.indent(step.file_content, '    ')}".rstrip())
    for note in plan.notes:
        click.echo(f"\n{note}")
    if undo:
        click.echo(f"\nThe store in {SYSTEM_STATE_DIR} and the user mailfilter are kept.")
    else:
        click.echo(
            f"\nThe store in {SYSTEM_STATE_DIR} keeps the headers and text of every message that it learns, "
            "and a history of scanned mail."
        )
    if not should_apply:
        click.echo("Nothing was changed. Add --apply to execute these steps.")
