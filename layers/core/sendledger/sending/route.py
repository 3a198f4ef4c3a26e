"""One provider account as one pass uses it: how many calls are under way, and how large a batch to ask for."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from sendledger.db.outbox import Offer
from sendledger.message import Message
from sendledger.providers.base import Answer, Outcome, Provider
from sendledger.sending.config import Config

# Under a rate limit a batch leaves at once, so it holds only this many seconds' worth.
_BURST_SECONDS = 0.04
# Claiming faster than mail is rendered would only put more of it ahead of the next urgent message.
_MOST_PREPARING = 1500


class Route:
    def __init__(self, provider: Provider, config: Config, on_room: Callable[[], None]) -> None:
        self.provider = provider
        is_email = provider.channel == "email"
        concurrency = (config.concurrency if is_email else None) or provider.default_concurrency
        self._rate_limit = config.rate_limit if is_email else None
        self._batch_size = min(config.batch_size, max(provider.messages_per_call, concurrency // 4))
        # A little more is claimed than can be in flight, so that no connection waits for rendering.
        self.capacity = concurrency + concurrency // 3
        self._calls = self._preparing = self._waiting_for = 0
        self._lock = threading.Lock()
        self._on_room = on_room
        self._callers = ThreadPoolExecutor(concurrency, thread_name_prefix=provider.name)

    def offer(self) -> Offer:
        rate = self._rate_limit or self.provider.rate_limit()
        size = min(self._batch_size, max(1, int(rate * _BURST_SECONDS))) if rate else self._batch_size
        with self._lock:
            has_room = self._has_room(size)
            self._waiting_for = 0 if has_room else size
        return Offer(self.provider.account, self.provider.channel, size if has_room else 0, rate)

    def _has_room(self, size: int) -> bool:
        return self._calls + self._calls_for(size) <= self.capacity and self._preparing + size <= _MOST_PREPARING

    def claimed(self, messages: int) -> None:
        with self._lock:
            self._calls += self._calls_for(messages)
            self._preparing += messages

    def prepared(self, claimed: int, cleared: int) -> None:
        self._free(self._calls_for(claimed) - self._calls_for(cleared), claimed)

    def _calls_for(self, messages: int) -> int:
        return math.ceil(messages / self.provider.messages_per_call)

    def _free(self, calls: int, preparing: int = 0) -> None:
        with self._lock:
            self._calls -= calls
            self._preparing -= preparing
            if self._waiting_for and self._has_room(self._waiting_for):
                self._on_room()

    def send(
        self, messages: Sequence[Message], may_start: Callable[[], bool]
    ) -> list[tuple[Sequence[Message], list[Answer] | None]]:
        """Each call's messages with their answers, or with None if it was not started."""
        turned_away = threading.Event()

        def call(chunk: Sequence[Message]) -> tuple[Sequence[Message], list[Answer] | None]:
            try:
                if turned_away.is_set() or not may_start():
                    return chunk, None
                answers = self.provider.send(chunk)
                if answers[0].outcome in (Outcome.THROTTLED, Outcome.ACCOUNT_TROUBLE):
                    turned_away.set()
                return chunk, answers
            finally:
                self._free(1)

        size = self.provider.messages_per_call
        return list(
            self._callers.map(call, (messages[start : start + size] for start in range(0, len(messages), size)))
        )

    def close(self) -> None:
        self._callers.shutdown()
        self.provider.close()
