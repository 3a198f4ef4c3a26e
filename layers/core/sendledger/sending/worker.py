"""The sender and reconcile in one process, for machines that stay on."""

import logging
import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from sendledger.db.errors import DatabaseError
from sendledger.sending.courier import Courier
from sendledger.sending.reconcile import reconcile_pass
from sendledger.sending.sender import send_pass

log = logging.getLogger(__name__)


def work(courier: Courier, stop: threading.Event) -> None:
    """Runs until `stop` is set. Once started, it rides out a database that goes away for a while."""
    courier.outbox.heartbeat("sender")

    def keep_up(one_pass: Callable[[], object], pause: float) -> None:
        try:
            while not stop.is_set():
                try:
                    one_pass()
                except DatabaseError as error:
                    if not error.is_passing:
                        raise
                    log.warning("database unavailable", extra={"sqlstate": error.sqlstate})
                stop.wait(pause)
        finally:
            stop.set()

    pause = min(max(courier.config.settle_gap_seconds / 2, 0.1), 30)
    with ThreadPoolExecutor(1, thread_name_prefix="reconcile") as pool:
        reconciling = pool.submit(keep_up, lambda: reconcile_pass(courier), pause)
        keep_up(lambda: send_pass(courier, linger=math.inf, stop=stop), 0.5)
        reconciling.result()
