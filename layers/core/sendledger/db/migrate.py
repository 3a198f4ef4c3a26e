"""Installs or upgrades the schema with one script, which is safe to repeat and to race."""

from importlib.resources import files
from importlib.resources.abc import Traversable

from sendledger import starter
from sendledger.db.database import Database
from sendledger.db.errors import DatabaseError
from sendledger.settings import Environment

_SQL = files("sendledger") / "sql"


def _scripts(folder: str) -> list[Traversable]:
    return sorted(
        (file for file in (_SQL / folder).iterdir() if file.name.endswith(".sql")), key=lambda file: file.name
    )


def migration_names() -> list[str]:
    return [file.name.removesuffix(".sql") for file in _scripts("migrations")]


def _execute(file: Traversable) -> str:
    return f"execute $file$\n{file.read_text(encoding='utf-8')}$file$;"


def script(environment: Environment) -> str:
    """One statement, and so one transaction, whatever tool runs it."""
    names = migration_names()
    migrations = [
        f"if not exists (select from sendledger.migrations where name = '{name}') then\n{_execute(file)}\n"
        f"insert into sendledger.migrations (name) values ('{name}');\nend if;"
        for name, file in zip(names, _scripts("migrations"), strict=True)
    ]
    definitions = [*_scripts("functions"), *_scripts("views"), _SQL / "planner.sql", _SQL / "grants.sql"]
    return (
        (_SQL / "install.sql")
        .read_text(encoding="utf-8")
        .format(
            environment=environment,
            latest=names[-1],
            migrations="\n".join(migrations),
            definitions="\n".join(map(_execute, definitions)),
            starter_templates=starter.as_json(),
        )
    )


def migrate(database: Database, environment: Environment) -> None:
    try:
        with database.connection() as connection:
            connection.run_script(script(environment))
    except DatabaseError as error:
        if error.sqlstate != "42501":
            raise
        raise DatabaseError(
            error.sqlstate,
            "This login may not migrate. It needs CREATE on the database, CREATEROLE the first time, "
            "and to own the sendledger schema if that exists.",
        ) from None
