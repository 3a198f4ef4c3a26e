"""The providers, by name. Each is one module or package, imported only when it is asked for."""

from collections.abc import Mapping
from importlib import import_module
from typing import Protocol, cast

from sendledger.errors import SettingsError
from sendledger.providers.base import Provider
from sendledger.providers.feedback import BadEvent, Feedback, check_size
from sendledger.settings import Environ

NAMES = ("postmark", "ses", "resend")


class _Adapter(Protocol):
    """What a provider's module defines."""

    def build(self, environ: Environ, timeout: float, concurrency: int | None) -> Provider: ...

    def parse_webhook(self, environ: Environ, headers: Mapping[str, str], body: bytes) -> list[Feedback]:
        """Only if it has webhooks. The headers' names are in lower case."""


def _adapter(name: str) -> _Adapter:
    return cast(_Adapter, import_module(f"{__name__}.{name}"))


def build(name: str, environ: Environ, *, timeout: float, concurrency: int | None = None) -> Provider:
    """The email provider of this name, configured from `environ`. Makes no network call."""
    if name not in NAMES:
        raise SettingsError(f"SENDLEDGER_PROVIDER names no known provider. Choose from {', '.join(NAMES)}.")
    return _adapter(name).build(environ, timeout, concurrency)


def build_chat(environ: Environ, *, timeout: float) -> Provider:
    """The chat channel. With no webhook configured, it finds every message unsendable."""
    return _adapter("chat").build(environ, timeout, None)


def parse_webhook(name: str, environ: Environ, headers: Mapping[str, str], body: bytes) -> list[Feedback]:
    """What an authentic webhook says, which may be nothing of interest. Raises BadEvent."""
    if name not in NAMES or not hasattr(_adapter(name), "parse_webhook"):
        raise BadEvent(404, "No provider of that name sends webhooks.")
    check_size(body)
    return _adapter(name).parse_webhook(environ, {key.lower(): value for key, value in headers.items()}, body)


def parse_queued_event(body: bytes | str) -> list[Feedback]:
    """What the body of a message on the SES event queue says. IAM is its authentication. Raises BadEvent."""
    from sendledger.providers.ses import events

    body = body.encode(errors="replace") if isinstance(body, str) else body
    check_size(body)
    return events.parse_queued_event(body)
