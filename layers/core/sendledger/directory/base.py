"""What the sender needs from the place where members' addresses live."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

from sendledger.errors import Unavailable

# Postgres can store neither a NUL nor half a surrogate pair.
Storable = Annotated[str, Meta(pattern=r"^[^\x00\ud800-\udfff]+$")]


class Member(Struct, frozen=True):
    address: str | None
    name: str = ""
    locale: str | None = None


class Page(Struct, frozen=True):
    """Some of a group's member ids. `resume` asks for the next page, and is None on the last."""

    members: list[str]
    resume: str | None


class Directory(ABC):
    """Thread-safe, and every read has a timeout. A source that cannot be read raises `unreadable(...)`."""

    # A slow source lowers this, so that the batches in hand are all looked up well within their leases.
    largest_batch = 500

    @abstractmethod
    def members(self, tenant: str, ids: Sequence[str]) -> dict[str, Member]:
        """The members by id. An id left out means that there is no such member."""

    def members_to_verify(self, tenant: str, ids: Sequence[str]) -> dict[str, Member]:
        """As `members`, for the mail that verifies an address: it includes addresses that are not yet verified."""
        return self.members(tenant, ids)

    @abstractmethod
    def group(self, tenant: str, name: str, resume: str | None) -> Page:
        """One page of a group, the first if `resume` is None. An unknown group is an empty last page."""


def unreadable(code: str) -> Unavailable:
    return Unavailable("directory_unreadable", code)
