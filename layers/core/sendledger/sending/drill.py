"""Shows, through the real outbox and provider, that a message is sent once even when its answer is lost."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Literal

from msgspec import Struct

from sendledger.db.drill import PAUSED, DrillOutbox, DrillState, drill_state
from sendledger.db.errors import DatabaseError
from sendledger.errors import Unavailable
from sendledger.providers.base import EventProvider, Outcome, Provider, SearchProvider
from sendledger.sending.courier import Courier
from sendledger.sending.reconcile import reconcile_pass
from sendledger.sending.sender import send_pass

_STEADY_LOOKS = 3
_LOOKS_FOR_A_FIRST_WEBHOOK = 10
_TRIES_WHEN_THROTTLED = 3
_PROOFS = {"found": "the search", "sent": "its event", "accepted": "a replay"}


class Step(Struct):
    name: str
    result: Literal["passed", "failed", "not_shown"]
    found: str
    seconds: float


class AccountReport(Struct):
    account: str
    steps: list[Step] = []
    receipts: list[str] = []
    lag_seconds: float | None = None  # the longest that a message took to show in the search, or as an event
    flickers: int = 0  # looks that missed a message which an earlier look had found


class Report(Struct):
    passed: bool
    accounts: list[AccountReport]


def drill(courier: Courier, *, deadline: float = math.inf, wait: float = 120) -> Report:
    """Drills each provider in turn. A step waits up to `wait` seconds; `deadline` is on `time.monotonic`."""
    accounts = [_Drill(courier, provider, deadline, wait).run() for provider in courier.providers]
    return Report(all(step.result != "failed" for account in accounts for step in account.steps), accounts)


class _Failed(Exception):
    pass


class _NotShown(Exception):
    pass


class _Drill:
    """Its steps are about the latest message that it sent."""

    def __init__(self, courier: Courier, provider: Provider, deadline: float, wait: float) -> None:
        self._courier = courier
        self._provider = provider
        self._deadline = deadline
        self._last_start = deadline - courier.config.request_timeout_seconds - 4
        self._wait = wait
        self._pause = min(max(courier.config.settle_gap_seconds / 30, 0.01), 1)
        self._report = AccountReport(provider.account)
        self._cleanup = ExitStack()
        self._receipt = self._message_id = ""
        self._sent_at = 0.0
        self._was_seen = False

    def run(self) -> AccountReport:
        steps: dict[str, Callable[[], str]] = {
            "send": self._send,
            "one copy": self._count,
            "another pass": self._pass_again,
            "still one copy": self._count,
            "lose an answer": self._lose_answer,
            "settle": self._settle,
            "one copy after settling": self._count,
        }
        with self._cleanup:
            for name, act in steps.items():
                self._report.steps.append(step := _take(name, act))
                if step.result == "failed":
                    break
        return self._report

    def _send(self, *, loses_answer: bool = False) -> str:
        why = "it was throttled or paused"
        for _ in range(_TRIES_WHEN_THROTTLED):
            self._add_receipt()
            outbox = self._run(send_pass, loses_answer=loses_answer)
            if outbox.accepted_as:
                self._message_id, self._sent_at, self._was_seen = outbox.accepted_as, time.monotonic(), False
                return f"Accepted as {self._message_id}."
            if not (setback := outbox.setback):
                break
            why = ", ".join(filter(None, [setback.outcome, setback.reason, setback.code]))
            if setback.outcome != Outcome.THROTTLED:
                break
            time.sleep(min(setback.retry_after or self._pause, 2))
        raise _Failed(f"The message was not accepted ({why}). Run: sendledger doctor")

    def _add_receipt(self) -> None:
        database = self._courier.database
        try:
            self._receipt = database.ask(str, "add_drill", self._courier.config.env, self._provider.account)
        except DatabaseError as error:
            raise _Failed(str(error)) if error.sqlstate == PAUSED else error from None
        self._report.receipts.append(self._receipt)
        self._cleanup.callback(database.call, "end_drill", self._receipt)

    def _pass_again(self) -> str:
        self._run(reconcile_pass)
        self._leave_alone()
        return "A reconcile pass and a sender pass left it alone."

    def _lose_answer(self) -> str:
        self._send(loses_answer=True)
        self._leave_alone()
        return f"Accepted as {self._message_id}, which the outbox was not told. A sender pass left it alone."

    def _leave_alone(self) -> None:
        self._run(send_pass)
        if (sends := self._state().sends) != 1:
            raise _Failed(f"The message was sent {sends} times.")

    def _settle(self) -> str:
        for _ in self._looks():
            setback = self._run(reconcile_pass).setback
            if (state := self._state()).proof:
                self._expect_one({state.message_id or self._message_id})
                return f"Settled as sent by {_PROOFS[state.proof]}."
        answer = f" The last replay got: {setback.outcome}." if setback else ""
        raise _Failed(f"The provider accepted the message, and it could not be found again in time.{answer}")

    def _count(self) -> str:
        """A search can show a message and then hide it, so one sighting is not enough."""
        by_search = isinstance(self._provider, SearchProvider)
        may_be_silent = not by_search and not isinstance(self._provider, EventProvider)
        in_a_row = 0
        why = "The search did not show it steadily" if by_search else "No event about it arrived"
        for look in self._looks():
            state = self._state()
            try:
                copies = self._search() if by_search else state.heard
            except Unavailable as error:
                in_a_row, why = 0, f"The search failed ({error.detail or error.reason})"
                continue
            self._expect_one(copies | state.heard)
            self._note_sighting(bool(copies))
            in_a_row = in_a_row + 1 if copies else 0
            if in_a_row == _STEADY_LOOKS:
                return "The search steadily shows one." if by_search else "Its events name one."
            if may_be_silent and not state.has_feedback and look >= _LOOKS_FOR_A_FIRST_WEBHOOK:
                break
        if may_be_silent and not state.has_feedback:
            raise _NotShown("This provider has no search, and no webhook has ever arrived to count copies by.")
        raise _Failed(f"{why} in time: the message is lost, or slow to show. Run: sendledger doctor")

    def _search(self) -> set[str]:
        assert isinstance(self._provider, SearchProvider)
        return set(self._provider.search(self._receipt, self._provider.stream))

    def _expect_one(self, copies: set[str]) -> None:
        if others := copies - {self._message_id}:
            raise _Failed(f"Duplicated: besides {self._message_id}, the provider has {', '.join(sorted(others))}.")

    def _note_sighting(self, is_visible: bool) -> None:
        if is_visible and not self._was_seen:
            lag = round(time.monotonic() - self._sent_at, 2)
            self._report.lag_seconds, self._was_seen = max(lag, self._report.lag_seconds or 0), True
        self._report.flickers += self._was_seen and not is_visible

    def _looks(self) -> Iterator[int]:
        """At least one, and then more, a pause apart, for as long as a step may wait."""
        until = min(time.monotonic() + self._wait, self._last_start)
        yield (look := 1)
        while time.monotonic() + self._pause < until:
            time.sleep(self._pause)
            yield (look := look + 1)

    def _run(self, one_pass: Callable[..., object], *, loses_answer: bool = False) -> DrillOutbox:
        """The real pass, over this provider and this receipt alone."""
        if time.monotonic() > self._last_start:
            raise _Failed("The drill ran out of time.")
        courier = copy.copy(self._courier)
        courier.providers = [self._provider]
        outbox = DrillOutbox(courier.outbox, self._receipt, self._provider.account, loses_answer=loses_answer)
        courier.outbox = outbox
        one_pass(courier, deadline=self._deadline)
        return outbox

    def _state(self) -> DrillState:
        return drill_state(self._courier.database, self._receipt)


def _take(name: str, act: Callable[[], str]) -> Step:
    started_at = time.monotonic()
    result: Literal["passed", "failed", "not_shown"]
    try:
        result, found = "passed", act()
    except _NotShown as why:
        result, found = "not_shown", str(why)
    except _Failed as why:
        result, found = "failed", str(why)
    return Step(name, result, found, round(time.monotonic() - started_at, 2))
