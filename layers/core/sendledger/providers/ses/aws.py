"""boto3 clients that never retry, and whose requests go through our transport, for its deadline."""

import time
from contextvars import ContextVar
from threading import Lock
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar, cast
from urllib.parse import urlsplit

import msgspec

from sendledger import settings
from sendledger.errors import SettingsError
from sendledger.providers.transport import CallFailed, Transport, in_background

if TYPE_CHECKING:
    from botocore.awsrequest import AWSPreparedRequest, AWSResponse

# botocore renews temporary credentials ten minutes or more before they end.
KEEP_CREDENTIALS_SECONDS = 60

T = TypeVar("T")
_deadline: ContextVar[float] = ContextVar("deadline")


class NotSetUp(CallFailed):
    """No call can be made until someone mends the configuration."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, left=False)


class Aws:
    """The region and credentials, from wherever boto3 looks for them."""

    def __init__(self, environ: settings.Environ, timeout: float) -> None:
        import boto3
        from botocore.exceptions import BotoCoreError

        self.environ, self.timeout = environ, timeout
        self.lock = Lock()  # a session is not safe to share between threads, though its clients are
        try:
            self.session: Any = boto3.Session(
                aws_access_key_id=environ.get("AWS_ACCESS_KEY_ID") or None,
                aws_secret_access_key=environ.get("AWS_SECRET_ACCESS_KEY") or None,
                aws_session_token=environ.get("AWS_SESSION_TOKEN") or None,
                region_name=environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION") or None,
                profile_name=environ.get("AWS_PROFILE") or None,
            )
            self.region: str = self.session.region_name
        except BotoCoreError:
            raise SettingsError("The AWS credentials cannot be read. Check AWS_PROFILE, or set both keys.") from None
        if not self.region or not self.region.replace("-", "").isalnum():
            raise SettingsError("Set AWS_REGION to the region of the SES account, such as eu-west-1.")


class Client:
    """One service's client, made at the first call."""

    def __init__(self, aws: Aws, service: str, connections: int = 1, default_url: str | None = None) -> None:
        setting = f"AWS_ENDPOINT_URL_{service.upper()}"
        self._url = aws.environ.get(setting) or aws.environ.get("AWS_ENDPOINT_URL") or default_url
        if self._url and not _is_secure(self._url):
            raise SettingsError(f"{setting} must be an https:// URL (plain http is for loopback only).")
        self._aws, self._service, self._connections = aws, service, connections
        self._client: Any = None
        self._transport: Transport | None = None
        self._stale_at = 0.0

    def call(self, operation: str, shape: type[T], **parameters: object) -> T:
        """Make one request, and give its result this shape. Raises CallFailed, and nothing else."""
        _deadline.set(time.monotonic() + self._aws.timeout)
        if time.monotonic() >= self._stale_at:
            self._prepare_in_time()
        try:
            return msgspec.convert(getattr(self._client, operation)(**parameters), shape)
        except CallFailed:
            raise
        except Exception:  # botocore trusts an answer to have the shape that its model gives
            raise CallFailed("unreadable_answer", left=True) from None

    def close(self) -> None:
        if self._transport:
            self._transport.close()

    def _prepare_in_time(self) -> None:
        try:
            in_background(self._prepare).result(self._aws.timeout)
        except TimeoutError:
            raise CallFailed("credentials_timeout", left=False) from None
        except Exception:  # each source of credentials has errors of its own
            raise NotSetUp("no_credentials") from None

    def _prepare(self) -> None:
        """Find or renew the credentials. Left to the client, that would happen in a call and know no deadline."""
        from botocore.config import Config

        with self._aws.lock:
            self._aws.session.get_credentials().get_frozen_credentials()
            if self._client is None:
                config = Config(retries={"mode": "standard", "total_max_attempts": 1}, parameter_validation=False)
                self._client = self._aws.session.client(self._service, endpoint_url=self._url, config=config)
                self._client.meta.events.register("before-send", self._carry)
            self._stale_at = time.monotonic() + KEEP_CREDENTIALS_SECONDS

    def _carry(self, request: "AWSPreparedRequest", **_: object) -> "AWSResponse":
        from botocore.awsrequest import AWSResponse

        url = urlsplit(request.url)
        if self._transport is None:
            if not _is_secure(request.url):  # from an AWS config file
                raise NotSetUp("wrong_endpoint")
            self._transport = Transport(f"{url.scheme}://{url.netloc}", self._aws.timeout, self._connections)
        signed = cast(Any, request)
        response = self._transport.call(signed.method, url.path, signed.headers, signed.body, _deadline.get())
        if not response.ok:
            raise response.failure()
        body = SimpleNamespace(stream=lambda: [response.body])
        return AWSResponse(request.url, response.status, cast(Any, response.headers), body)


def _is_secure(url: str) -> bool:
    try:
        return bool(settings.secure_url("", url))
    except SettingsError:
        return False
