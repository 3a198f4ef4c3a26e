"""What one run is asked to do."""

from msgspec import Struct


class Plan(Struct, frozen=True):
    provider: str
    seed: int
    messages: int
    lease: float
    faults: tuple[str, ...] = ()  # none named: all that apply
    disabled: str | None = None  # a safeguard taken out, to show that the judge notices
    pgbouncer: bool = True

    @property
    def timeout(self):
        return self.lease / 3

    @property
    def gap(self):
        return self.lease / 15

    @property
    def time_to_resend(self):
        """By now an unanswered attempt that left no trace can have been settled as absent and sent again."""
        return self.lease + self.gap * (17 if self.provider == "ses" else 7)

    @property
    def settings(self):
        return {
            "lease_seconds": self.lease,
            "request_timeout_seconds": self.timeout,
            "settle_gap_seconds": self.gap,
            "backoff_seconds": 0.05,
            "batch_size": 200,
            "concurrency": 4 if self.provider == "postmark" else 64,
        }
