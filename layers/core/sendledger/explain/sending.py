"""What is holding mail back, and the command that would free it."""

from datetime import datetime, timedelta
from shlex import quote

from sendledger.db.support import Account, Sending, Status
from sendledger.explain.reasons import reason_for
from sendledger.explain.times import ago, length, moment

# Passes run once a minute, anywhere in the minute.
_SILENCE = timedelta(minutes=3)


def _is_silent(last_pass: datetime | None, sending: Sending) -> bool:
    return last_pass is None or sending.now - last_pass > _SILENCE


def account_state(account: Account) -> str:
    if account.paused_by_operator:
        return f"paused by an operator. Run `sendledger resume --provider {account.provider}`."
    if account.paused_at:
        reason = reason_for(account.pause_reason or "outage")
        return (
            f"paused since {moment(account.paused_at)}. {reason.meaning} {reason.fix} "
            "It resumes by itself once a probe is accepted."
        )
    return f"throttled until {moment(account.throttled_until)}." if account.throttled_until else "sending"


def pauses(sending: Sending, tenant: str | None = None, channel: str | None = None) -> list[str]:
    """Those that bear on one tenant's mail on one channel, or else all."""
    found = ["All sending is paused. Run `sendledger resume`."] if sending.paused else []
    found += [
        f"The tenant {quote(paused)} is paused. Run `sendledger resume --tenant {quote(paused)}`."
        for paused in sending.paused_tenants
        if tenant in (None, paused)
    ]
    return found + [
        f"{account.name} is {account_state(account)}"
        for account in sending.accounts
        if (account.is_paused or account.throttled_until)
        and channel in (None, "chat" if account.name == "chat" else "email")
    ]


def silent_sender(sending: Sending) -> list[str]:
    if not _is_silent(sending.last_sender_pass, sending):
        return []
    last = ago(sending.last_sender_pass, sending.now)
    return [f"No sender is running (last pass: {last}). Check its schedule, or run `sendledger worker`."]


def silent_reconcile(sending: Sending) -> list[str]:
    if not _is_silent(sending.last_reconcile_pass, sending):
        return []
    last = ago(sending.last_reconcile_pass, sending.now)
    return [f"Reconcile is not running (last pass: {last}). Check its schedule, or run `sendledger worker`."]


def troubles(sending: Sending) -> list[str]:
    return pauses(sending) + silent_sender(sending) + silent_reconcile(sending)


def figures(status: Status) -> dict[str, str]:
    def count(number: float) -> str:
        return f"{number:,.0f}{'+' if number == status.counted_up_to else ''}"

    oldest, sending = status.health["oldest_due_seconds"], status.sending
    return {
        "Due now": count(status.due),
        "Oldest due": length(oldest) if oldest else "none",
        "Being sent": count(status.in_flight),
        "Unsettled": count(status.health["unsettled"]),
        "Due later": count(status.later),
        "Last sender pass": ago(sending.last_sender_pass, sending.now),
        "Last reconcile": ago(sending.last_reconcile_pass, sending.now),
    }
