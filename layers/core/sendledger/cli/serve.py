"""The command that runs the HTTP functions on this machine."""

import os

import click

from sendledger.cli.common import database, json_option, log_to_stderr, report, stop_on_signal


@click.command(epilog="Example: sendledger serve --port 8025")
@click.option("--port", type=click.IntRange(0, 65535), default=8025, show_default=True)
@json_option
def serve(port: int, as_json: bool) -> None:
    """Serve the links, webhooks and REST API on loopback."""
    from sendledger.web import loopback, site

    log_to_stderr()
    stop = stop_on_signal()
    with loopback.serving(site.build(os.environ, database()), port) as url:
        report(as_json, {"url": url}, f"Serving on {url}")
        stop.wait()


commands = [serve]
