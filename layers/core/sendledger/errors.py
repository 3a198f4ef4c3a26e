"""Errors whose text is safe to show and to log: our own words, never an address, a body or a token."""


class SendledgerError(Exception):
    """Something the user can put right. The message names the cause and the fix."""


class SettingsError(SendledgerError):
    """A setting is missing, malformed or contradicts another."""


class _ReceiptError(SendledgerError):
    def __init__(self, reason: str, detail: str | None = None) -> None:
        super().__init__(f"{reason}: {detail}" if detail else reason)
        self.reason = reason
        self.detail = detail


class Unsendable(_ReceiptError):
    """One message can never be sent. Its receipt fails with this reason."""


class Unavailable(_ReceiptError):
    """Something a message needs cannot be read just now. Its receipt waits, with this reason."""


class Throttled(Unavailable):
    """A question to a provider may be asked again after this many seconds."""

    def __init__(self, retry_after: float) -> None:
        super().__init__("search_failed", "status 429")
        self.retry_after = retry_after
