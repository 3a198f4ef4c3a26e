"""Loopback servers that behave as the providers' documentation says, keep their own record, and break on request."""

from sendledger.testing.standins.base import Record, StandIn
from sendledger.testing.standins.chat import Chat
from sendledger.testing.standins.feed import EmailStandIn, Event
from sendledger.testing.standins.postmark import Postmark
from sendledger.testing.standins.resend import Resend
from sendledger.testing.standins.ses import Ses

__all__ = ["Chat", "EmailStandIn", "Event", "Postmark", "Record", "Resend", "Ses", "StandIn"]
