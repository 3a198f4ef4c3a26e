"""The command that installs and upgrades the schema."""

import os

import click

from sendledger.cli.common import database, json_option, report


@click.command(epilog="Example: sendledger migrate --sql > sendledger.sql")
@click.option("--sql", "as_sql", is_flag=True, help="Print the script for your own migration tool, and run nothing.")
@json_option
def migrate(as_sql: bool, as_json: bool) -> None:
    """Install or upgrade the schema, and stamp the database with SENDLEDGER_ENV."""
    from sendledger import settings
    from sendledger.db import migrate as installer

    environment = settings.environment(os.environ)
    if as_sql:
        click.echo(installer.script(environment), nl=False)
        return
    installer.migrate(database(), environment)
    version = installer.migration_names()[-1]
    report(
        as_json,
        {"environment": environment, "schema": version},
        f"The {environment} database is up to date ({version}).",
    )


commands = [migrate]
