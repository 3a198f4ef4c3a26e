"""Gathers the commands. Each module lists its own in `commands`, and imports what it needs only when one runs."""

import os
import pkgutil
from importlib import import_module
from pathlib import Path

import click

from sendledger import cli
from sendledger.errors import SendledgerError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="sendledger")
def sendledger() -> None:
    """Transactional email for apps on Postgres.

    Settings come from SENDLEDGER_… variables, and from a .env file in this folder.
    """
    if Path(".env").is_file():
        from dotenv import dotenv_values

        for name, value in dotenv_values(".env", encoding="utf-8-sig").items():
            if name.startswith("SENDLEDGER_") and value is not None:
                os.environ.setdefault(name, value)


for _module in pkgutil.iter_modules(cli.__path__):
    if _module.name != "main":
        for _command in getattr(import_module(f"{cli.__name__}.{_module.name}"), "commands", ()):
            sendledger.add_command(_command)


def main() -> None:
    try:
        sendledger.main(prog_name="sendledger", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.UsageError as error:
        _fail(f"{error.format_message()} See: {error.ctx.command_path if error.ctx else 'sendledger'} --help", 2)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except SendledgerError as error:
        _fail(str(error), 1)
    except click.Abort:
        _fail("Stopped.", 130)


def _fail(message: str, status: int) -> None:
    click.echo(f"sendledger: {message}", err=True)
    raise SystemExit(status)
