"""Gathers the commands. Each module lists its own in `commands`, and imports what it needs only when one runs."""

import os
import pkgutil
from importlib import import_module
from pathlib import Path

import click

from sendledger import cli
from sendledger.cli.stack import for_a_stack
from sendledger.errors import SendledgerError


class _Commands(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and ctx.params["stack"] is not None:
            command = for_a_stack(command, tuple(rest))
        return name, command, rest


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.option("--stack", metavar="NAME", help="Work on this deployed stack, through its functions and under IAM.")
@click.version_option(package_name="sendledger")
def sendledger(stack: str | None) -> None:
    """Transactional email for apps on Postgres.

    Settings come from SENDLEDGER_… variables, and from a .env file in this folder.
    """
    if stack is None and Path(".env").is_file():
        from dotenv import dotenv_values

        try:
            values = dotenv_values(".env", encoding="utf-8-sig")
        except (OSError, UnicodeError):
            raise SendledgerError("Cannot read .env. Save it as UTF-8, and let this user read it.") from None
        for name, value in values.items():
            if name.startswith("SENDLEDGER_") and value is not None:
                os.environ.setdefault(name, value)


for _module in pkgutil.iter_modules(cli.__path__):
    if _module.name != "main":
        for _command in getattr(import_module(f"{cli.__name__}.{_module.name}"), "commands", ()):
            sendledger.add_command(_command)


def main() -> None:
    raise SystemExit(run())


def run(args: list[str] | None = None) -> int:
    """The exit status."""
    try:
        return sendledger.main(args, prog_name="sendledger", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except click.UsageError as error:
        return _fail(f"{error.format_message()} See: {error.ctx.command_path if error.ctx else 'sendledger'} --help", 2)
    except click.ClickException as error:
        return _fail(error.format_message(), error.exit_code)
    except SendledgerError as error:
        return _fail(str(error), 1)
    except click.Abort:
        return _fail("Stopped.", 130)


def _fail(message: str, status: int) -> int:
    click.echo(f"sendledger: {message}", err=True)
    return status
