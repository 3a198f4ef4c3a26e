"""Loopback servers that behave as the providers' documentation says, keep their own record, and break on request."""

from sendledger.testing.standins.base import Record, StandIn
from sendledger.testing.standins.feed import EmailStandIn, Event
from sendledger.testing.standins.postmark import Postmark

__all__ = ["EmailStandIn", "Event", "Postmark", "Record", "StandIn"]
