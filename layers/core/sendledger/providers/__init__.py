"""The providers, by name. Each is one module, imported only when it is asked for."""

from importlib import import_module
from typing import Protocol, cast

from sendledger.errors import SettingsError
from sendledger.providers.base import Provider
from sendledger.settings import Environ

NAMES = ("postmark", "ses", "resend")


class _Adapter(Protocol):
    """What a provider's module defines."""

    def build(self, environ: Environ, timeout: float, concurrency: int | None) -> Provider: ...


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
