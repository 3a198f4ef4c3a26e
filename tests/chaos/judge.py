"""Compares what the provider accepted with what the app committed.

Our own tables never show that mail was sent. They say when each lease ended, and what became of mail that was not.
"""

from collections import Counter, defaultdict

from msgspec import Struct, field

from tests.chaos.shop import address

ACCEPTED_LATE = "accepted after its lease ended"
SENDER_STALLED = "sender stalled between its last check and its write"
SEARCH_FLICKERED = "search flickered for longer than the gap"
WINDOWS = (ACCEPTED_LATE, SENDER_STALLED, SEARCH_FLICKERED)


class Evidence(Struct, kw_only=True):
    orders: dict  # the app's committed rows. By number: None, or how many messages its cancellation stopped
    accepted: list  # the stand-in's records, without probes
    receipts: list  # (address, state, reason)
    leases: dict = {}  # by receipt: (start, end) of each attempt
    slow_calls: dict = {}  # by receipt: (checked_at, ended_at) of each call that outlasted its timeout
    flickered: dict = {}  # by receipt: when the search hid it
    gap: float = 0


class Verdict(Struct):
    """Each list holds addresses."""

    lost: list = []
    duplicated: list = []
    sent_though_rolled_back: list = []
    sent_though_cancelled: list = []
    unfinished: list = []
    excused: dict = field(default_factory=lambda: dict.fromkeys(WINDOWS, 0))
    failed: Counter = field(default_factory=Counter)

    @property
    def violations(self):
        names = ("lost", "duplicated", "sent_though_rolled_back", "sent_though_cancelled", "unfinished")
        return {name.replace("_", " "): getattr(self, name) for name in names}


def judge(evidence):
    verdict = Verdict()
    copies = defaultdict(list)
    for record in evidence.accepted:
        copies[record.to].append(record)
    # A cancellation that came too late may still have stopped a second attempt.
    withdrawn = {to for to, _, reason in evidence.receipts if reason in ("cancelled_by_app", "may_have_arrived")}
    for number, stopped in evidence.orders.items():
        mine = copies.pop(to := address(number), [])
        if stopped and mine:
            verdict.sent_though_cancelled.append(to)
        elif not mine and (stopped is None or (stopped == 0 and to not in withdrawn)):
            verdict.lost.append(to)
        elif len(mine) > 1:
            excuses = _excuses(evidence, mine)[: len(mine) - 1]
            verdict.duplicated += [to] * (len(mine) - 1 - len(excuses))
            for window in excuses:
                verdict.excused[window] += 1
    verdict.sent_though_rolled_back = list(copies)
    for to, state, reason in evidence.receipts:
        if state in ("scheduled", "pending", "sending"):
            verdict.unfinished.append(to)
        elif state not in ("sent", "cancelled"):
            verdict.failed[reason] += 1
    return verdict


def _excuses(evidence, copies):
    """The named window, if any, that explains why each attempt but the last was followed by another."""
    receipt = copies[0].receipt
    leases = sorted(evidence.leases.get(receipt, ()))
    if any(copy.receipt != receipt for copy in copies) or len(copies) > len(leases):
        return []
    on_time = [any(start <= copy.at <= end for copy in copies) for start, end in leases]
    unplaced = len(copies) - sum(on_time)
    excuses = []
    for (start, end), (again, _), arrived in zip(leases, leases[1:], on_time, strict=False):
        if arrived:
            hidden = [at for at in evidence.flickered.get(receipt, ()) if end <= at <= again]
            if hidden and max(hidden) - min(hidden) >= evidence.gap:
                excuses.append(SEARCH_FLICKERED)
        elif unplaced:
            # A call that was begun after the lease had ended is no window: it is a broken fence.
            for checked_at, ended_at in evidence.slow_calls.get(receipt, ()):
                if start <= checked_at <= end:
                    excuses.append(SENDER_STALLED if ended_at > end else ACCEPTED_LATE)
                    unplaced -= 1
    return excuses
