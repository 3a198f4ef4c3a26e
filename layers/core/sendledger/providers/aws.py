"""Signed calls to AWS. botocore finds the region, endpoint and credentials, and signs; our transport makes the call.

A boto3 client has no deadline for a whole call, and spends several times the CPU on each.
"""

import time
from threading import Lock
from typing import TYPE_CHECKING, cast

from sendledger import settings
from sendledger.errors import SettingsError
from sendledger.providers.transport import CallFailed, in_background

if TYPE_CHECKING:
    from botocore.credentials import Credentials, ReadOnlyCredentials

# botocore renews temporary credentials ten minutes or more before they end.
KEEP_CREDENTIALS_SECONDS = 60


class NoCredentials(CallFailed):
    def __init__(self) -> None:
        super().__init__("no_credentials", left=False)


class Aws:
    def __init__(self, environ: settings.Environ) -> None:
        from botocore.exceptions import BotoCoreError
        from botocore.session import Session

        self._environ = environ
        self._session = Session(profile=environ.get("AWS_PROFILE") or None)
        if (key := environ.get("AWS_ACCESS_KEY_ID")) and (secret := environ.get("AWS_SECRET_ACCESS_KEY")):
            self._session.set_credentials(key, secret, environ.get("AWS_SESSION_TOKEN") or None)
        region = environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION")
        try:
            self.region: str = region or self._session.get_config_variable("region")
        except BotoCoreError:
            raise SettingsError("The AWS profile cannot be read. Check AWS_PROFILE and its config file.") from None
        if not self.region or not self.region.replace("-", "").isalnum():
            raise SettingsError("Set AWS_REGION to the region of the SES account, such as eu-west-1.")
        self._lock = Lock()
        self._credentials: ReadOnlyCredentials | None = None
        self._stale_at = 0.0

    def endpoint(self, service: str, default: str | None = None) -> str:
        """Where boto3 would call this service."""
        from botocore import UNSIGNED
        from botocore.config import Config

        setting = f"AWS_ENDPOINT_URL_{service.upper()}"
        if not (url := self._environ.get(setting) or self._environ.get("AWS_ENDPOINT_URL") or default):
            unsigned = Config(signature_version=UNSIGNED)  # or it would go looking for credentials now
            url = self._session.create_client(service, self.region, config=unsigned).meta.endpoint_url
        try:
            return settings.secure_url("", url)
        except SettingsError:
            raise SettingsError(f"{setting} must be an https:// URL (plain http is for loopback only).") from None

    def sign(
        self, service: str, method: str, url: str, headers: dict[str, str], body: bytes | None, deadline: float
    ) -> dict[str, str]:
        """`headers`, with a signature."""
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        request = AWSRequest(method, url, headers, body)
        SigV4Auth(cast("Credentials", self._current_credentials(deadline)), service, self.region).add_auth(request)
        return dict(request.headers.items())

    def _current_credentials(self, deadline: float) -> "ReadOnlyCredentials":
        if self._credentials and time.monotonic() < self._stale_at:
            return self._credentials
        try:
            return in_background(self._find_credentials).result(deadline - time.monotonic())
        except TimeoutError:
            raise CallFailed("credentials_timeout", left=False) from None
        except Exception:  # each source of credentials has errors of its own
            raise NoCredentials from None

    def _find_credentials(self) -> "ReadOnlyCredentials":
        with self._lock:
            if not (found := self._session.get_credentials()):
                raise NoCredentials
            self._credentials = found.get_frozen_credentials()
            self._stale_at = time.monotonic() + KEEP_CREDENTIALS_SECONDS
            return self._credentials
