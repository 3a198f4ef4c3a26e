"""Checks a call's arguments and writes them as JSON, so that what Postgres cannot store never reaches it."""

import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from decimal import Decimal
from typing import Any, TypeVar

import msgspec

from sendledger.client.errors import BadArgument

T = TypeVar("T")

_UNSTORABLE = re.compile("[\0\ud800-\udfff]").search
_MOST_DIGITS = 4000  # within what Python writes and Postgres reads
_encode = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


def checked(call: msgspec.Struct) -> dict[str, Any]:
    """The call's fields, ready for `as_json`. Raises BadArgument."""
    try:
        typed = msgspec.convert(msgspec.structs.asdict(call), type(call))
        arguments: dict[str, Any] = msgspec.to_builtins(
            typed, builtin_types=(Decimal, timedelta), str_keys=True, enc_hook=_plain
        )
        for name, value in arguments.items():
            if isinstance(value, timedelta):
                # Postgres would take ISO 8601's P1D for a calendar day, which may have 23 or 25 hours.
                arguments[name] = f"{value.total_seconds():f} seconds"
            elif problem := _problem(value):
                raise BadArgument(f"{name} holds {problem}.")
    except msgspec.ValidationError as error:
        raise BadArgument(_explain(error)) from None
    except UnicodeError:
        raise BadArgument(f"An argument holds {_problem(chr(0xD800))}.") from None
    except TypeError as error:
        raise BadArgument(f"An argument cannot be written as JSON: {error}.") from None
    except RecursionError:
        raise BadArgument("An argument holds itself, or is nested too deeply.") from None
    return arguments


def as_json(arguments: object) -> str:
    """The same text whatever order the keys came in."""
    return _encode(arguments).decode()


def decoder(shape: type[T]) -> Callable[[bytes | str], T]:
    """Numbers keep their digits."""
    return msgspec.json.Decoder(shape, float_hook=Decimal).decode


def from_json(text: bytes, shape: type[T]) -> T:
    """For JSON that someone typed or sent. Raises BadArgument."""
    try:
        return decoder(shape)(text)
    except msgspec.ValidationError as error:
        raise BadArgument(_explain(error)) from None
    except msgspec.DecodeError as error:
        raise BadArgument(f"{error}.") from None
    except (UnicodeError, RecursionError, ArithmeticError):
        raise BadArgument("The JSON is not UTF-8, is nested too deeply or holds a number out of range.") from None


def _explain(error: msgspec.ValidationError) -> str:
    problem, _, place = str(error).partition(" - at `$.")
    if place == "recipients`" and "got" in problem:
        return 'recipients must be a list, such as ["member:7"].'
    if "RFC3339 encoded datetime" in problem:
        problem += ". Give seconds and an offset, as in 2027-03-01T09:00:00Z"
    return f"{place.removesuffix('`')}: {problem}." if place else f"{problem}."


def _plain(value: object) -> object:
    """Frameworks have mappings and strings of their own."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str.__str__(value)
    raise TypeError(f"convert its {type(value).__name__} to text, a number, a list or a dict")


def _problem(value: object) -> str | None:
    if isinstance(value, str):
        if found := _UNSTORABLE(value):
            return f"{'a NUL character' if found[0] == chr(0) else 'a lone surrogate'}, which Postgres cannot store"
    elif isinstance(value, (dict, list, tuple)):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            if problem := _problem(item):
                return problem
    elif isinstance(value, (int, float, Decimal)):
        if not (number := Decimal(value)).is_finite():
            return "NaN or an infinity, which JSON has no number for"
        if max(number.adjusted(), -int(number.as_tuple().exponent)) >= _MOST_DIGITS:
            return f"a number of more than {_MOST_DIGITS} digits"
    return None
