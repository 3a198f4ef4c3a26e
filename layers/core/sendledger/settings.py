"""Reads `SENDLEDGER_…` settings. Each part of the product declares the ones it needs as a Struct."""

import re
from collections.abc import Mapping
from ipaddress import ip_address
from typing import Annotated, Literal, TypeVar

import msgspec
from urllib3.exceptions import LocationParseError
from urllib3.util import parse_url

from sendledger.errors import SettingsError

PREFIX = "SENDLEDGER_"

Environ = Mapping[str, str]
Environment = Literal["development", "staging", "production"]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=86_400)]
S = TypeVar("S", bound=msgspec.Struct)


def read(shape: type[S], environ: Environ) -> S:
    """Fill `shape` from the environment: the field `batch_size` is `SENDLEDGER_BATCH_SIZE`. Blank means unset."""
    given = {
        name.removeprefix(PREFIX).lower(): value.strip()
        for name, value in environ.items()
        if name.startswith(PREFIX) and value.strip()
    }
    fields = {field.encode_name: field for field in msgspec.structs.fields(shape)}
    if missing := [PREFIX + name.upper() for name, field in fields.items() if field.required and name not in given]:
        raise SettingsError(f"Set {' and '.join(missing)}: there is no default.")
    try:
        return msgspec.convert(given, shape, strict=False)
    except msgspec.ValidationError as error:
        problem, name = re.split(r" - at `\$\.|`$", str(error))[:2]
        raise SettingsError(f"{PREFIX}{name.upper()} must be {_wanted(fields[name].type, problem)}.") from None


class _Stamp(msgspec.Struct):
    env: Environment


def environment(environ: Environ) -> Environment:
    return read(_Stamp, environ).env


def _wanted(field_type: object, problem: str) -> str:
    kind = msgspec.inspect.type_info(field_type)
    if isinstance(kind, msgspec.inspect.LiteralType):
        return "one of " + ", ".join(map(str, kind.values))
    expected = re.sub(r"^Expected |, got .*| \| null|`", "", problem)
    return expected.replace("float", "a number").replace("int", "a whole number").replace("bool", "true or false")


def split(listed: str) -> list[str]:
    """The items of a comma-separated setting."""
    return [item.strip() for item in listed.split(",") if item.strip()]


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def secure_url(setting: str, url: str) -> str:
    """`url` without its trailing slash, refused unless it is https or stays on this machine."""
    try:
        parts = parse_url(url)
    except LocationParseError:
        raise SettingsError(f"{PREFIX}{setting} is not a URL.") from None
    if not parts.host or not (parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.host))):
        raise SettingsError(f"{PREFIX}{setting} must be an https:// URL (plain http is for loopback only).")
    return url.rstrip("/")
