"""Outcomes over time, as stacked bars."""

from collections import Counter
from datetime import UTC, timedelta
from typing import NamedTuple

from sendledger.db.database import Database
from sendledger.db.support import OutcomeCount, Outcomes
from sendledger.explain.times import moment


class Period(NamedTuple):
    title: str
    span: timedelta
    slots: int
    label: str
    label_every: int


PERIODS = {
    "hour": Period("Hour", timedelta(minutes=2), 30, "%H:%M", 5),
    "day": Period("Day", timedelta(hours=1), 24, "%H:%M", 4),
    "month": Period("Month", timedelta(days=1), 30, "%d %b", 5),
}
# From the bottom of a bar to its top.
_SERIES = {
    "good": "Sent",
    "bounced": "Bounced or reported",
    "bad": "Failed or expired",
    "quiet": "Suppressed or cancelled",
    "waiting": "Unfinished",
}


def _series(counted: OutcomeCount) -> str:
    match counted.state:
        case None:
            return "waiting"
        case "sent":
            return "good" if counted.delivery in (None, "delayed", "delivered") else "bounced"
        case "failed" | "expired":
            return "bad"
    return "quiet"


def chart(database: Database, chosen: str) -> dict[str, object]:
    period = PERIODS[chosen]
    outcomes = database.ask(Outcomes, "outcomes_over_time", period.span, period.slots)
    slots = [Counter[str]() for _ in range(period.slots)]
    for counted in outcomes.counts:
        slots[counted.slot][_series(counted)] += counted.count
    tallest, totals = max(slot.total() for slot in slots), sum(slots, Counter[str]())

    def bar(place: int, slot: Counter[str]) -> dict[str, object]:
        label = (outcomes.start.astimezone(UTC) + place * period.span).strftime(period.label)
        present = [series for series in _SERIES if slot[series]]
        return {
            "label": label if place % period.label_every == 1 else "",
            "tip": ", ".join([f"{label} UTC", *(f"{slot[series]:,} {_SERIES[series].lower()}" for series in present)]),
            "parts": [{"series": series, "height": f"{100 * slot[series] / tallest:.2f}"} for series in present],
        }

    return {
        "periods": [{"name": name, "text": one.title, "is_chosen": name == chosen} for name, one in PERIODS.items()],
        "bars": [bar(place, slot) for place, slot in enumerate(slots)],
        "tallest": f"{tallest:,}" if tallest else "",
        "legend": [{"series": name, "text": text, "total": f"{totals[name]:,}"} for name, text in _SERIES.items()],
        "counted_from": outcomes.counted_from and moment(outcomes.counted_from),
        "counted": f"{totals.total():,}",
    }
