"""The command line. Each command is a module here, imported only when it runs."""

import gc
import os
import sys
from importlib import import_module
from keyword import iskeyword
from pathlib import Path

import click

from mailfilter import __version__
from mailfilter.core.errors import MailfilterError
from mailfilter.core.text import escape_unprintable

_COMMANDS = (
    *("serve", "demo", "train", "learn", "check", "evaluate", "review"),
    *("history", "explain", "quarantine", "allow", "block", "policy", "report", "web"),
    *("status", "doctor", "setup", "model", "export", "import", "prune", "erase"),
)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _COMMANDS:
            return None
        module = import_module(f"mailfilter.cli.{name}_" if iskeyword(name) else f"mailfilter.cli.{name}")
        command: click.Command = getattr(module, f"{name}_command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sys.set_lazy_imports("all")  # the help needs each command's docstring, and runs none of them
        super().format_commands(ctx, formatter)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--config", type=click.Path(path_type=Path), help="The configuration file.")
@click.version_option(__version__, prog_name="mailfilter")
def root_command(config: Path | None) -> None:
    """A naive Bayes spam filter for Postfix."""
    # The command's modules are imported by now. Their objects never become garbage, so no collection need visit them.
    gc.freeze()
    gc.enable()


def main() -> None:
    # We use processes for the cores. BLAS threads would only slow the start and make sums vary.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    gc.disable()  # until `root_command`
    try:
        sys.exit(root_command.main(prog_name="mailfilter", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        error_text, exit_status = error.format_message(), error.exit_code
    except click.Abort:
        error_text, exit_status = "interrupted", 130
    except MailfilterError as error:
        error_text, exit_status = str(error), error.exit_status
    except OSError as error:
        error_text, exit_status = f"{error.filename or 'error'}: {error.strerror or error}", 74
    click.echo(f"mailfilter: {escape_unprintable(' '.join(error_text.split()))}", err=True)
    sys.exit(exit_status)
