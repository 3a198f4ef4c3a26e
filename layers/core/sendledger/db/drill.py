"""The outbox as the drill's passes see it: one receipt of its own, and nothing else."""

from msgspec import Struct

from sendledger.db.database import Database
from sendledger.db.outbox import Claim, Doubts, Offer, Outbox, Result

PAUSED = "SL030"


class DrillState(Struct):
    message_id: str | None
    doubted_in: int | None  # the batch whose answer is missing
    proof: str | None  # the ledger's word for what made it sent
    sends: int
    heard: set[str]  # the provider's ids that events have named
    has_feedback: bool  # whether this account's events have ever arrived


class DrillOutbox(Outbox):
    """Serves one pass.

    The drill may run with other settings than the live senders, or with a wrong token. So its pass neither claims
    nor settles real mail, leaves no heartbeat, and keeps bad answers to itself: they would pause the account.
    """

    def __init__(self, outbox: Outbox, receipt: str, account: str, *, loses_answer: bool = False) -> None:
        super().__init__(
            outbox._database, outbox._environment, lease=outbox._lease, backoff=outbox._backoff, gap=outbox._gap
        )
        self.accepted_as: str | None = None
        self.setback: Result | None = None
        self._receipt = receipt
        self._account = account
        self._loses_answer = loses_answer
        self._was_handed_out = False

    def claim(self, offers: list[Offer], turns: list[str | None], replay_before: str | None = None) -> Claim:
        if self._was_handed_out:
            return Claim()
        rate = next(offer.rate for offer in offers if offer.account == self._account)
        is_replay = replay_before is not None
        claim = self._database.ask(Claim, "claim_drill", self._receipt, self._account, rate, self._lease, is_replay)
        self._was_handed_out = bool(claim.batch)
        return claim

    def record(self, batch: int, accepted: dict[str, str | None], others: list[Result], failed_calls: int) -> None:
        self.accepted_as, self.setback = accepted.get(self._receipt), next(iter(others), None)
        if accepted and not self._loses_answer:
            super().record(batch, accepted, [], 0)

    def take_doubts(self, provider: str, before: str, grace: float, limit: int) -> list[Doubts]:
        """With no witness, so that a message which the provider lost is never sent again to hide the loss."""
        batch = None if self._was_handed_out else drill_state(self._database, self._receipt).doubted_in
        self._was_handed_out = True
        return [Doubts(batch, self._account.partition("/")[2], [self._receipt], {}, False, before)] if batch else []

    def want_witness(self, batch: int, grace: float) -> None:
        pass

    def heartbeat(self, kind: str, slot: int = 0, lingering_pass: str | None = None, take_over: bool = False) -> bool:
        return False

    def expire_overdue(self) -> int:
        return 0

    def apply_retention(self) -> int:
        return 0

    def give_up_doubts(self, windows: dict[str, float], longest: float) -> int:
        return 0


def drill_state(database: Database, receipt: str) -> DrillState:
    return database.ask(DrillState, "drill_state", receipt)
