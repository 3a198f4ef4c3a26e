"""Reads address fields as a provider would."""

import re
from email.headerregistry import AddressHeader, HeaderRegistry
from functools import lru_cache
from typing import cast

_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_ADDRESS = rf"{_ATOM}(?:\.{_ATOM})*@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+"
_is_address = re.compile(_ADDRESS).fullmatch
# The standard parser takes longer than all the rest of a message, so it sees only what this does not match.
_plainly_named = re.compile(rf'"([^"\\=\r\n]*)" <({_ADDRESS})>').fullmatch
_headers = HeaderRegistry()


def parse(field: str) -> tuple[str, str] | None:
    """The name and address in a field that holds exactly one valid mailbox."""
    if _is_address(field):
        return "", field
    if plain := _plainly_named(field):
        return plain[1], plain[2]
    try:
        header = _headers("To", field)
    except (ValueError, IndexError, AttributeError):  # the ways in which the parser gives up
        return None
    found = cast(AddressHeader, header).addresses
    if header.defects or len(found) != 1 or not _is_address(found[0].addr_spec):
        return None
    return found[0].display_name, found[0].addr_spec


parse_repeated = lru_cache(maxsize=256)(parse)  # for senders, which are few


def domain(address: str) -> str:
    return address.rpartition("@")[2].lower()


def without_label(address: str) -> str:
    return re.sub(r"\+[^@]*", "", address) if "+" in address else address
