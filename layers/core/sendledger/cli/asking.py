"""What operators' commands share: typed values, questions and progress."""

import re
from datetime import UTC, datetime, timedelta

import click

from sendledger.cli.common import is_inside_a_function, printable
from sendledger.errors import SendledgerError

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")

_SECONDS = {"m": 60, "h": 3600, "d": 86_400}


def not_blank(_context: click.Context, _parameter: click.Parameter, value: str | None) -> str | None:
    """An unset shell variable must not widen a command to everything."""
    if value is not None and not value.strip():
        raise click.BadParameter("it is empty.")
    return value


def past_time(_context: click.Context, _parameter: click.Parameter, value: str | None) -> datetime | None:
    if value is None:
        return None
    if ago := re.fullmatch(r"(\d{1,5}) ?([mhd])", value.strip()):
        return datetime.now(UTC) - timedelta(seconds=int(ago[1]) * _SECONDS[ago[2]])
    try:
        at = datetime.fromisoformat(value.strip())
    except ValueError:
        raise click.BadParameter("give 30m, 2h, 7d, or a time such as 2027-01-04T09:00 (UTC).") from None
    return at if at.tzinfo else at.replace(tzinfo=UTC)


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if is_inside_a_function():
        raise SendledgerError(f"{printable(question)} The stack cannot wait for an answer: to agree, add --yes.")
    click.confirm(printable(question), abort=True, err=True)


def progress(text: str) -> None:
    click.echo(printable(text), err=True)
