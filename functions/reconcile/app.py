"""One reconcile pass, and then the metrics that the alarms watch."""

from sendledger.aws.function import Event, LambdaContext, Warm, deadline, entry_point
from sendledger.aws.telemetry import emit
from sendledger.sending.courier import Courier
from sendledger.sending.reconcile import reconcile_pass

warm = Warm(Courier)


@entry_point
def handler(_: Event, context: LambdaContext) -> dict[str, int]:
    courier = warm.get()
    try:
        counts = reconcile_pass(courier, deadline=deadline(context))
    finally:
        emit("health", courier.outbox.health())
    if counts["cannot_ask"]:
        warm.secrets.expire()
    emit("reconcile", {"passes": 1, **counts})
    return dict(counts)
