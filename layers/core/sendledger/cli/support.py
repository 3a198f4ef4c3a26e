"""Commands that only read, and so work under the support role."""

from typing import TYPE_CHECKING

import click

from sendledger.cli.common import aligned, database, json_option, log_to_stderr, printable, report, stop_on_signal
from sendledger.errors import SendledgerError

if TYPE_CHECKING:
    from sendledger.db.support import Story
    from sendledger.explain.timeline import Explained


@click.command(epilog="Example: sendledger why ana@example.com")
@click.argument("query")
@click.option("--tenant", help="Only this tenant's mail.")
@click.option("--limit", type=click.IntRange(1, 1000), default=10, show_default=True, help="The newest this many.")
@json_option
def why(query: str, tenant: str | None, limit: int, as_json: bool) -> None:
    """Tell what became of someone's mail, and what would fix it.

    QUERY is an address, a member such as member:7, a key, a request id, the provider's message id, or the id of a
    receipt, event, intent or support case.
    """
    from msgspec.structs import asdict

    from sendledger.db.support import Found
    from sendledger.explain import timeline

    found = database().ask(Found, "look_up", query, tenant, limit)
    if timeline.is_empty(found):
        raise SendledgerError(timeline.NOTHING_FOUND)
    told = [(story, timeline.explain(story, found.sending)) for story in found.receipts]
    # Oldest first, so that the newest is what the terminal is left showing.
    blocks = [[f"Older mail is left out: raise --limit above {limit} to see it."]] if found.more else []
    blocks += [_lines(story, explained) for story, explained in reversed(told)] or [["No mail to them is on record."]]
    blocks.append(timeline.standing_notes(found.standing))
    receipts = [asdict(story) | asdict(explained) for story, explained in told]
    text = "\n\n".join("\n".join(map(printable, block)) for block in blocks if block)
    report(as_json, {"receipts": receipts, "more": found.more, **asdict(found.standing)}, text)


def _lines(story: "Story", explained: "Explained") -> list[str]:
    from sendledger.explain.timeline import addressee, facts
    from sendledger.explain.times import moment

    return [
        f"{story.template} to {addressee(story)}: {explained.outcome.upper()}",
        f"  {explained.summary}",
        *(f"  {name:<23}  {value}" for name, value in facts(story).items()),
        *(f"  {moment(line.at)}  {line.text}" for line in explained.timeline),
        *(f"  > {advice}" for advice in explained.advice),
    ]


@click.command(epilog="Example: sendledger status --json")
@json_option
def status(as_json: bool) -> None:
    """Show the backlog, the providers and the last passes."""
    from sendledger.db.support import Status
    from sendledger.explain.sending import figures, troubles

    now = database().ask(Status, "status")
    accounts = {
        account.name: "paused" if account.is_paused else "throttled" if account.throttled_until else "working"
        for account in now.sending.accounts
    }
    rows = {"Environment": now.sending.environment, **figures(now), **accounts}
    lines = aligned(rows.items())
    if wrong := troubles(now.sending):
        lines += ["", *wrong]
    report(as_json, now, "\n".join(map(printable, lines)))


@click.command(epilog="Example: sendledger console --port 8026")
@click.option("--port", type=click.IntRange(0, 65535), default=8026, show_default=True)
@json_option
def console(port: int, as_json: bool) -> None:
    """Serve a read-only web view of the mail, on loopback."""
    from sendledger.console import build
    from sendledger.web.loopback import serving

    log_to_stderr()
    stop, source = stop_on_signal(), database()
    source.call("horizons")  # A wrong URL or role is better told here than on a page.
    with serving(build(source), port) as url:
        report(as_json, {"url": url}, f"The console is at {url}")
        stop.wait()


commands = [why, status, console]
