"""Calls sendledger's SQL functions on the app's own connection, in the app's own transaction."""

from sendledger.client.calls import Event
from sendledger.client.clients import AsyncClient, Client
from sendledger.client.errors import (
    BadArgument,
    BadTime,
    MalformedCall,
    NotFound,
    OverLimit,
    Refused,
    SetupError,
    UnknownTemplate,
    WrongPurpose,
)
from sendledger.client.results import Cancelled, Erased, Intent, Receipt, Redemption, SupportCase, Topic
from sendledger.errors import SendledgerError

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
