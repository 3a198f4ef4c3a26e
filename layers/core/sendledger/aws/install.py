"""Readies a stack's database: the schema, then a login for each function."""

import logging
import time

from msgspec import Struct

from sendledger import settings
from sendledger.aws.secrets import Secrets
from sendledger.db import logins
from sendledger.db.database import Database
from sendledger.db.errors import DatabaseError
from sendledger.db.migrate import migrate, migration_names

log = logging.getLogger(__name__)

# A migration gives up on a lock within seconds. These pauses let the app's writes catch up before it tries again.
_PAUSES_AFTER_LOCK_TIMEOUT = (2, 5, 10, 20)
_LONGEST_STATEMENT_SECONDS = 720
_LOCK_TIMEOUT = "55P03"


class _Settings(Struct):
    env: settings.Environment
    logins: str  # Comma-separated, each as in sender+reconcile=<the ARN of its secret>


def install(secrets: Secrets) -> dict[str, str]:
    """Safe to repeat. It also gives each login the password that its secret holds now."""
    environ = secrets.environ()
    given = settings.read(_Settings, environ)
    with Database.from_environ(environ, timeout=_LONGEST_STATEMENT_SECONDS) as owner:
        _migrate_between_transactions(owner, given.env)
        for entry in settings.split(given.logins):
            roles, _, arn = entry.partition("=")
            logins.install(owner, secrets.login(arn), roles.split("+"))
    installed = {"environment": given.env, "schema": migration_names()[-1]}
    log.info("installed", extra=installed)
    return installed


def _migrate_between_transactions(owner: Database, environment: settings.Environment) -> None:
    for pause in _PAUSES_AFTER_LOCK_TIMEOUT:
        try:
            return migrate(owner, environment)
        except DatabaseError as error:
            if error.sqlstate != _LOCK_TIMEOUT and not error.sqlstate.startswith("40"):
                raise
            log.warning("migration gave way to other transactions", extra={"sqlstate": error.sqlstate})
        time.sleep(pause)
    return migrate(owner, environment)
