"""Claims batches while the providers have room, and carries each on a thread of its own."""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from sendledger.db.outbox import Claim
from sendledger.providers.base import Provider
from sendledger.sending.courier import Courier
from sendledger.sending.route import Route

POLL_SECONDS = 0.06
_SECONDS_TO_RECORD = 2
# A pass that is not lingering sits out this much throttling in a row, and then leaves the rest to the next.
_LONGEST_THROTTLE = 5


class Dispatcher:
    """Leaving the `with` block waits until every batch is recorded."""

    def __init__(
        self, courier: Courier, providers: Sequence[Provider], deadline: float, replay_before: str | None = None
    ) -> None:
        self.counts = Counter[str]()
        self._courier = courier
        self._deadline = deadline - _SECONDS_TO_RECORD
        self._replay_before = replay_before
        self._changed = threading.Event()
        self._routes = {provider.account: Route(provider, courier.config, self._changed.set) for provider in providers}
        self._most_batches = sum(route.capacity for route in self._routes.values())
        self._carriers = ThreadPoolExecutor(self._most_batches, thread_name_prefix="batch")
        self._batches: set[Future[Counter[str]]] = set()
        self._turns: list[str | None] = []
        self._last_accepted_at = time.monotonic()

    def has_time(self) -> bool:
        return time.monotonic() + self._courier.config.request_timeout_seconds + 1 < self._deadline

    def step(self) -> bool:
        """Starts a batch or waits a moment for work in hand. False when nothing is due and nothing is under way."""
        self._changed.clear()
        self._collect([batch for batch in self._batches if batch.done()])
        claim = self._claim() if len(self._batches) < self._most_batches else Claim()
        if claim.batch:
            return True
        wait = claim.wait
        if (
            wait is not None
            and claim.throttled
            and time.monotonic() + wait > self._last_accepted_at + _LONGEST_THROTTLE
        ):
            wait = None
        if wait is None and not self._batches:
            return False
        self._changed.wait(POLL_SECONDS if wait is None else min(wait, POLL_SECONDS))
        return True

    def _claim(self) -> Claim:
        offers = [route.offer() for route in self._routes.values()]
        claimed_at = time.monotonic()
        claim = self._courier.outbox.claim(offers, self._turns, self._replay_before)
        self._turns = claim.turns
        if claim.batch:
            route = self._routes[claim.account]
            route.claimed(len(claim.receipts))
            batch = self._carriers.submit(self._courier.carry, claim, route, claimed_at, self._deadline)
            batch.add_done_callback(lambda _: self._changed.set())
            self._batches.add(batch)
        return claim

    def _collect(self, batches: list[Future[Counter[str]]]) -> None:
        for batch in batches:
            self._batches.remove(batch)
            counts = batch.result()
            self.counts += counts
            if counts["accepted"]:
                self._last_accepted_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._carriers.shutdown()
        for route in self._routes.values():
            route.close()
        if error_type is None:
            self._collect(list(self._batches))
