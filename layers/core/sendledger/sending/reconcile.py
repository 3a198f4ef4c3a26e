"""One reconcile pass: settle what got no answer, and end what has run out of time."""

import logging
import math
import time
from collections import Counter
from datetime import timedelta

from sendledger.db.outbox import Doubts
from sendledger.errors import Unavailable
from sendledger.providers.base import EventProvider, ReplayProvider, SearchProvider
from sendledger.sending.courier import Courier
from sendledger.sending.dispatch import Dispatcher
from sendledger.sending.search import Search

log = logging.getLogger(__name__)

_DOUBTS_PER_ROUND = 500
# Events are given this many gaps to arrive before a witness counts.
_GRACE_IN_GAPS = 10
_RETENTION_SECONDS = 10
# For doubts on a provider that is no longer configured, in case it comes back.
_LONGEST_WINDOW = timedelta(days=6)


def reconcile_pass(courier: Courier, *, deadline: float = math.inf) -> Counter[str]:
    """Counts what it found. It returns by `deadline` (on `time.monotonic`), leaving the rest to the next pass."""
    outbox = courier.outbox
    outbox.heartbeat("reconcile")
    started_at = outbox.tidy()
    windows = {provider.name: provider.settle_window.total_seconds() for provider in [courier.chat, *courier.providers]}
    counts = Counter(
        expired=outbox.expire_overdue(),
        may_have_arrived=outbox.give_up_doubts(windows, _LONGEST_WINDOW.total_seconds()),
    )
    for provider in courier.providers:
        try:
            match provider:
                case SearchProvider():
                    _settle_by_search(courier, provider, started_at, deadline, counts)
                case EventProvider():
                    _settle_by_events(courier, provider, started_at, deadline, counts)
                case ReplayProvider():
                    _settle_by_replay(courier, provider, started_at, deadline, counts)
        except Unavailable as error:
            counts["cannot_ask"] += 1
            log.warning(
                "cannot settle", extra={"account": provider.account, "reason": error.reason, "code": error.detail}
            )
    outbox.wipe_sensitive_fields()
    tidy_until = min(time.monotonic() + _RETENTION_SECONDS, _last_start(courier, deadline))
    while time.monotonic() < tidy_until and outbox.apply_retention():
        pass
    return +counts


def _settle_by_search(
    courier: Courier, provider: SearchProvider, before: str, deadline: float, counts: Counter[str]
) -> None:
    with Search(provider, _last_start(courier, deadline)) as search:
        while search.can_go_on() and (taken := courier.outbox.take_doubts(provider.name, before, 0, _DOUBTS_PER_ROUND)):
            # Witnesses first: a miss counts only if the search had caught up before it.
            witnessed = search.witnessed(taken)
            looks = search.look_for([(doubts.receipts, doubts.stream) for doubts in taken])
            for doubts, seen, sightings in zip(taken, witnessed, looks, strict=True):
                found = {receipt: ids for receipt, ids in sightings.items() if ids}
                _settle(
                    courier, doubts, found, [receipt for receipt in sightings if receipt not in found], seen, 0, counts
                )
    if search.failure:
        raise search.failure


def _settle_by_events(
    courier: Courier, provider: EventProvider, before: str, deadline: float, counts: Counter[str]
) -> None:
    """Feedback marks a receipt sent when its event arrives, so what is still in doubt here has had none."""
    grace = _GRACE_IN_GAPS * courier.config.settle_gap_seconds
    while time.monotonic() < _last_start(courier, deadline):
        if not (taken := courier.outbox.take_doubts(provider.name, before, grace, _DOUBTS_PER_ROUND)):
            break
        if any(doubts.witness_was_heard for doubts in taken) and provider.has_stuck_events():
            raise Unavailable("events_stuck")
        for doubts in taken:
            _settle(courier, doubts, {}, doubts.receipts, doubts.witness_was_heard, grace, counts)


def _settle_by_replay(
    courier: Courier, provider: ReplayProvider, before: str, deadline: float, counts: Counter[str]
) -> None:
    with Dispatcher(courier, [provider], deadline, replay_before=before) as dispatcher:
        while dispatcher.has_time() and dispatcher.step():
            pass
    counts["found"] += dispatcher.counts.pop("accepted", 0)
    counts["waiting"] += dispatcher.counts.total()


def _last_start(courier: Courier, deadline: float) -> float:
    """Leaves time for one question to the provider, and to record its answer."""
    return deadline - courier.config.request_timeout_seconds - 2


def _settle(
    courier: Courier,
    doubts: Doubts,
    found: dict[str, list[str]],
    unseen: list[str],
    witnessed: bool,
    grace: float,
    counts: Counter[str],
) -> None:
    missed = unseen if witnessed else []
    absent = courier.outbox.settle(doubts, found, missed) if found or missed else 0
    if unseen and not witnessed:
        courier.outbox.want_witness(doubts.batch, grace)
    counts.update(found=len(found), absent=absent, waiting=len(doubts.receipts) - len(found) - absent)
    log.info(
        "doubts looked at", extra={"batch": doubts.batch, "found": len(found), "missed": len(missed), "absent": absent}
    )
