"""Fills settings from Secrets Manager: `SENDLEDGER_X_ARN` names the secret whose text is `SENDLEDGER_X`."""

import logging
import time
from functools import cached_property
from typing import TYPE_CHECKING

import boto3
import msgspec
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from sendledger import settings
from sendledger.db.logins import Login
from sendledger.errors import SettingsError

if TYPE_CHECKING:
    from mypy_boto3_secretsmanager import SecretsManagerClient

log = logging.getLogger(__name__)

MAX_AGE_SECONDS = 300
_RETRY_SECONDS = 30


class _Database(msgspec.Struct):
    database_address: str  # host:port/database
    database_login: str


class Secrets:
    def __init__(self, environ: settings.Environ, max_age: float = MAX_AGE_SECONDS) -> None:
        self._given = dict(environ)
        self._max_age = max_age
        self._filled: dict[str, str] | None = None
        self._stale_at = 0.0  # by the wall clock, which goes on while Lambda has the process frozen

    def environ(self) -> dict[str, str]:
        """The settings with their secrets. While Secrets Manager fails, the last values stay in use."""
        if self._filled is None or time.time() >= self._stale_at:
            try:
                self._filled, self._stale_at = self._fill(), time.time() + self._max_age
            except SettingsError as error:
                if self._filled is None:
                    raise
                self._stale_at = time.time() + min(self._max_age, _RETRY_SECONDS)
                log.warning("secrets not refreshed", extra={"cause": str(error)})
        return self._filled

    def expire(self) -> None:
        """For when a secret was refused: it may have been rotated."""
        self._stale_at = 0

    def login(self, arn: str) -> Login:
        return _login(self._read(arn))

    def _fill(self) -> dict[str, str]:
        filled = self._given | {
            name.removesuffix("_ARN"): self._read(arn)
            for name, arn in self._given.items()
            if name.startswith(settings.PREFIX) and name.endswith("_ARN") and arn
        }
        database = settings.read(_Database, filled)
        return filled | {"SENDLEDGER_DATABASE_URL": _login(database.database_login).url(database.database_address)}

    def _read(self, arn: str) -> str:
        try:
            return self._client.get_secret_value(SecretId=arn).get("SecretString", "")
        except ClientError as error:
            cause, fix = error.response["Error"]["Code"], "Check its full ARN, and SecretsKeyArn if it has its own key."
        except BotoCoreError as error:
            cause, fix = type(error).__name__, "The subnets need a NAT gateway or a Secrets Manager endpoint."
        raise SettingsError(f"Cannot read the secret {arn} ({cause}). {fix}")

    @cached_property
    def _client(self) -> "SecretsManagerClient":
        config = Config(connect_timeout=2, read_timeout=3, retries={"total_max_attempts": 2})
        return boto3.Session().client("secretsmanager", config=config)


def _login(text: str) -> Login:
    try:
        return msgspec.json.decode(text, type=Login)
    except msgspec.DecodeError:
        raise SettingsError('A database login\'s secret must be JSON: {"username": "…", "password": "…"}') from None
