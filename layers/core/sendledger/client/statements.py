"""The SQL for a call. Every statement takes one JSON text and selects one, which all drivers treat alike."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, Generic, NamedTuple, TypeVar, get_args, get_origin
from uuid import UUID

from sendledger.client.arguments import as_json, checked, decoder
from sendledger.client.calls import Call, Event
from sendledger.client.errors import BadArgument

T = TypeVar("T")

# Any other argument is text.
_TYPES = {
    "send_at": "timestamptz",
    "local_time": "time",
    "local_date": "date",
    **dict.fromkeys(["recipients", "names"], "text[]"),
    **dict.fromkeys(["limit", "messages", "at_most"], "integer"),
    **dict.fromkeys(["data", "attachments", "labels", "variables", "rules"], "jsonb"),
    **dict.fromkeys(["expires_in", "collapse_interval", "period"], "interval"),
    **dict.fromkeys(["id", "event_id", "intent", "after"], "uuid"),
    **dict.fromkeys(["subscribed", "closed", "search_other_mail"], "boolean"),
}
_decode_ids = decoder(list[UUID])


class Statement(NamedTuple, Generic[T]):
    sql: str  # with {} for the driver's placeholder
    parameter: str
    decode: Callable[[str], T]


def single(call: Call[T]) -> Statement[T]:
    arguments = checked(call)
    sql, decode = _compile(type(call), tuple(arguments))
    return Statement(sql, as_json(arguments), decode)


def bulk(events: Iterable[Event]) -> Statement[list[UUID]]:
    """Queue many events in one statement, and return their ids in the same order."""
    rows = []
    for place, event in enumerate(events):
        if not isinstance(event, Event):
            raise BadArgument(f"events[{place}] is a {type(event).__name__}, not a sendledger.Event.")
        try:
            rows.append({"tenant": "", **checked(event)})
        except BadArgument as error:
            raise BadArgument(f"events[{place}]: {error}") from None
    call, columns = _call(Event.function, sorted({"key", "template", "recipients"}.union(*rows)))
    sql = (
        f"select coalesce(json_agg({call} order by a.ordinality), '[]')::text "
        f"from rows from (json_to_recordset({{}}::json) as ({columns})) with ordinality a"
    )
    return Statement(sql, as_json(rows), _decode_ids)


@lru_cache(1024)
def _compile(kind: type[Call[Any]], names: tuple[str, ...]) -> tuple[str, Callable[[str], Any]]:
    call, columns = _call(kind.function, names)
    given = f"json_to_record({{}}::json) a ({columns})"
    if kind.returns_rows:
        sql = f"select coalesce(json_agg(r), '[]')::text from {given}, {call} r"
    else:
        sql = f"select coalesce(r::text, 'null') from (select to_json({call}) r from {given}) answer"
    bases = (base for ancestor in kind.__mro__ for base in vars(ancestor).get("__orig_bases__", ()))
    (result,) = next(get_args(base) for base in bases if get_origin(base) is Call)
    return sql, (lambda _: None) if result is type(None) else decoder(result)


def _call(function: str, names: Iterable[str]) -> tuple[str, str]:
    """The call of a function on the row `a`, and that row's columns."""
    arguments = ", ".join(f'"{name}" => a."{name}"' for name in names)
    return f"sendledger.{function}({arguments})", ", ".join(f'"{name}" {_TYPES.get(name, "text")}' for name in names)
