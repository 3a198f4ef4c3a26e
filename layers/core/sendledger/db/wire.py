"""One statement in one round trip on a pg8000 connection, ours or the app's."""

from collections.abc import Sequence
from typing import Any

from pg8000.core import SYNC_MSG, Context, _flush, _write


def select_value(wire: Any, statement: str, parameters: Sequence[str | None], first: str | None = None) -> str:
    """The one value that the statement selects, as text. `first` runs before it, in the same transaction.

    pg8000's own `run` takes three round trips, and a transaction pooler may change servers between them.
    """
    context = Context(statement, columns=[], input_funcs=[str])
    if first:
        _send(wire, first, ())
    _send(wire, statement, parameters)
    _write(wire._sock, SYNC_MSG)
    _flush(wire._sock)
    wire.handle_messages(context)
    return context.rows[0][0] or "null"


def _send(wire: Any, statement: str, parameters: Sequence[str | None]) -> None:
    wire.send_PARSE(b"\0", statement)
    wire.send_BIND(b"\0", parameters)
    wire.send_EXECUTE()
