"""Checks what is installed in the database: the schema, its stamp, its grants and the app's directory."""

from collections.abc import Iterator

from msgspec import Struct

from sendledger import directory, settings
from sendledger.db.database import Database
from sendledger.db.migrate import migration_names
from sendledger.directory.sql import SqlDirectory
from sendledger.findings import Finding

_MIGRATE = "Run: sendledger migrate"


class _Schema(Struct):
    environment: str
    migrations: set[str]


class _Grants(Struct):
    missing: list[str]
    extra: list[str]
    others: list[str]


class _Function(Struct):
    name: str
    exists: bool
    is_granted: bool
    is_definer: bool
    has_its_columns: bool


class _Directory(Struct):
    functions: list[_Function]
    is_holding_mail: bool


def check_schema(database: Database) -> Iterator[Finding]:
    applied, known = database.ask(_Schema, "examine_schema").migrations, set(migration_names())
    if behind := sorted(known - applied):
        yield Finding("schema", "broken", f"The database lacks {_some(behind)}.", _MIGRATE)
    elif ahead := sorted(applied - known):
        found = f"The database is newer than this code: it has {_some(ahead)}."
        yield Finding("schema", "risk", found, "Upgrade sendledger here.")
    else:
        yield Finding("schema", "ok", f"It is at {max(known)}.")


def check_environment(environ: settings.Environ, database: Database) -> Iterator[Finding]:
    stamp, ours = database.ask(_Schema, "examine_schema").environment, settings.environment(environ)
    if stamp != ours:
        found = f"The database is stamped {stamp}, but SENDLEDGER_ENV is {ours}, so nothing is sent."
        fix = "Use that environment's own database. For a restored copy, run: sendledger restamp"
        yield Finding("environment", "broken", found, fix)
    else:
        mail = "goes to its recipients" if ours == "production" else "is redirected"
        yield Finding("environment", "ok", f"The database is stamped {stamp}, and mail {mail}.")


def check_grants(database: Database) -> Iterator[Finding]:
    grants = database.ask(_Grants, "examine_grants")
    if grants.missing:
        yield Finding("grants", "broken", f"Missing: {_some(grants.missing)}.", _MIGRATE)
    if grants.extra:
        yield Finding("grants", "broken", f"Granted since the last migration: {_some(grants.extra)}.", _MIGRATE)
    if grants.others:
        found = f"Granted past sendledger's roles: {_some(grants.others)}."
        yield Finding("grants", "risk", found, "Revoke these, and grant each login the role that it needs.")
    if not (grants.missing or grants.extra or grants.others):
        yield Finding("grants", "ok", "Each role holds what the last migration gave it, and no more.")


def check_directory(environ: settings.Environ, database: Database) -> Iterator[Finding]:
    facts = database.ask(_Directory, "examine_directory")
    if facts.is_holding_mail:
        fix = "The waiting receipts give the cause: see `reason` in sendledger.receipts."
        yield Finding("directory", "broken", "Mail is waiting because the directory cannot be read.", fix)
    if isinstance(directory.build(environ, database), SqlDirectory):
        yield from map(_judge_function, facts.functions)
    elif not facts.is_holding_mail:
        yield Finding("directory", "ok", "Its settings are complete, and no mail is waiting for it. It was not called.")


def _judge_function(function: _Function) -> Finding:
    name = function.name
    if not function.exists:
        found = f"{name} does not exist, so mail that needs it would wait."
        return Finding("directory", "risk", found, "If you mail members or groups, define it: see docs/directories.md.")
    if not function.has_its_columns:
        return Finding("directory", "broken", f"{name} returns too few columns.", "Return id, email, name and locale.")
    if not function.is_granted:
        fix = (
            "Run: grant usage on schema public to sendledger_sender; "
            f"grant execute on function {name} to sendledger_sender;"
        )
        return Finding("directory", "broken", f"The sender may not run {name}.", fix)
    if not function.is_definer:
        found = f"{name} runs with the sender's rights, which may not reach your tables."
        return Finding("directory", "risk", found, "Make it security definer, with its own search_path.")
    return Finding("directory", "ok", f"The sender may run {name}.")


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
