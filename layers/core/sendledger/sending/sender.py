"""One sender pass."""

import math
import threading
import time
import uuid
from collections import Counter

from sendledger.sending.courier import Courier
from sendledger.sending.dispatch import POLL_SECONDS, Dispatcher

_HEARTBEAT_SECONDS = 1


def send_pass(
    courier: Courier,
    *,
    linger: float = 0,
    slot: int = 0,
    deadline: float = math.inf,
    stop: threading.Event | None = None,
) -> Counter[str]:
    """Sends what is due, and counts the outcomes.

    It then waits for more until `linger` seconds have passed, or a newer pass lingers in the same `slot`.
    An endless linger makes way for nobody. It returns by `deadline` (on `time.monotonic`), or soon after `stop`
    is set, with every answer recorded.
    """
    outbox, stop = courier.outbox, stop or threading.Event()
    linger_until = time.monotonic() + linger
    lingering_pass = str(uuid.uuid4()) if 0 < linger < math.inf else None
    outbox.heartbeat("sender", slot, lingering_pass, take_over=bool(lingering_pass))
    outbox.tidy()
    beat_at = time.monotonic()

    with Dispatcher(courier, [courier.chat, *courier.providers], deadline) as dispatcher:
        while dispatcher.has_time() and not stop.is_set():
            if not dispatcher.step():
                if time.monotonic() >= linger_until:
                    break
                stop.wait(POLL_SECONDS)
            if time.monotonic() - beat_at > _HEARTBEAT_SECONDS:
                if outbox.heartbeat("sender", slot, lingering_pass):
                    linger_until = 0
                outbox.tidy()
                beat_at = time.monotonic()
    outbox.wipe_sensitive_fields()
    return dispatcher.counts
