from pathlib import Path

import click

from mailfilter.cli.shared import config_option
from mailfilter.core import config_file
from mailfilter.services.access import open_access, parse_access_scope
from mailfilter.services.logins import create_login_link


@click.group("web")
def web_command() -> None:
    """Give access to the web console."""


@web_command.command("login")
@click.option("--domain", metavar="DOMAIN", help="Limit the session to this domain's mail and lists.")
@click.option("--recipient", metavar="ADDRESS", help="Limit the session to this recipient's mail and lists.")
@click.option("--minutes", type=click.IntRange(1, 43200), default=15, help="How long the link is valid. Default: 15.")
@config_option
def login_command(domain: str | None, recipient: str | None, minutes: int, config_path: Path | None) -> None:
    """Print a single-use login link. Without an option, it is the operator's."""
    if domain is not None and recipient is not None:
        raise click.UsageError("give --domain or --recipient, not both")
    scope = parse_access_scope(recipient if domain is None else domain)
    if ("@" in scope) != (recipient is not None):
        raise click.UsageError("--domain takes a domain, and --recipient an address")
    config = config_file.load_config(config_path)
    with open_access(config, creates_store=True) as access:
        click.echo(create_login_link(config, access.database, scope, minutes * 60))
