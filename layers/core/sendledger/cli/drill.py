"""The command that proves a deployment against its provider."""

import os
from typing import TYPE_CHECKING

import click

from sendledger.cli.common import database, json_option, log_to_stderr, report, table
from sendledger.errors import SendledgerError

if TYPE_CHECKING:
    from sendledger.sending.drill import AccountReport


@click.command(epilog="Example: sendledger drill --wait 300")
@click.option(
    "--wait",
    type=click.FloatRange(0, 3600, min_open=True),
    default=120,
    show_default=True,
    metavar="SECONDS",
    help="How long a step waits for the provider.",
)
@json_option
def drill(wait: float, as_json: bool) -> None:
    """Check that a lost answer makes no second copy.

    Sends two messages to each provider's discard address, and touches no other mail.
    """
    from sendledger.sending.courier import Courier
    from sendledger.sending.drill import drill as run

    log_to_stderr()
    result = run(Courier(os.environ, database()), wait=wait)
    unshown = sum(step.result == "not_shown" for account in result.accounts for step in account.steps)
    verdict = [f"The drill passed{f', with {unshown} steps not shown' if unshown else ''}."] if result.passed else []
    report(as_json, result, "\n\n".join([*map(_describe, result.accounts), *verdict]))
    if not result.passed:
        failed = (account.account for account in result.accounts if account.steps[-1].result == "failed")
        raise SendledgerError(f"The drill FAILED on {' and '.join(failed)}. Its last step says why.")


def _describe(account: "AccountReport") -> str:
    rows = ([step.name, step.result.replace("_", " "), f"{step.seconds:.1f}", step.found] for step in account.steps)
    text = table([account.account, "result", "seconds", ""], rows)
    if account.lag_seconds is None:
        return text
    return f"{text}\nLongest lag: {account.lag_seconds:.1f} s. Looks that flickered: {account.flickers}."


commands = [drill]
