"""Transactional email for apps on Postgres: at least once, duplicates rare and named."""

from typing import TYPE_CHECKING

__all__ = [
    "AsyncClient",
    "BadArgument",
    "BadTime",
    "Cancelled",
    "Client",
    "Erased",
    "Event",
    "Intent",
    "MalformedCall",
    "NotFound",
    "OverLimit",
    "Receipt",
    "Redemption",
    "Refused",
    "SendledgerError",
    "SetupError",
    "SupportCase",
    "Topic",
    "UnknownTemplate",
    "WrongPurpose",
]

if TYPE_CHECKING:
    from sendledger.client import (
        AsyncClient,
        BadArgument,
        BadTime,
        Cancelled,
        Client,
        Erased,
        Event,
        Intent,
        MalformedCall,
        NotFound,
        OverLimit,
        Receipt,
        Redemption,
        Refused,
        SendledgerError,
        SetupError,
        SupportCase,
        Topic,
        UnknownTemplate,
        WrongPurpose,
    )
else:

    def __getattr__(name):
        # On first use, so that the functions, the CLI and pytest do not load the client to start.
        if name not in __all__:
            raise AttributeError(f"module 'sendledger' has no attribute {name!r}")
        from importlib import import_module

        globals()[name] = found = getattr(import_module("sendledger.client"), name)
        return found
