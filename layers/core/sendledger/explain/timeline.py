"""One receipt in plain words: what happened, where it stands, and what would fix it."""

from datetime import datetime
from shlex import quote

from msgspec import Struct

from sendledger.db.support import Found, Sending, Standing, Step, Story
from sendledger.explain.reasons import NOT_RETRIED, reason_for
from sendledger.explain.sending import pauses, silent_reconcile, silent_sender
from sendledger.explain.times import moment

NOTHING_FOUND = "No mail matches that. Give a whole address, member:ID, key, request id or message id."
_REDIRECTED = "Outside production mail is redirected, so the real recipient did not get it."

# By the kind of ledger entry. The entry's reason, if it has one, is explained after these words.
STEPS = {
    "accepted": "The provider accepted it.",
    "refused": "The provider refused it.",
    "not_taken": "The provider did not take it.",
    "throttled": "The provider did not take it.",
    "held": "The provider cannot send to this recipient yet.",
    "account_trouble": "The provider is taking no mail.",
    "unrecognised": "The provider did not take it.",
    "unanswered": "No answer.",
    "unsendable": "It cannot be sent.",
    "unavailable": "It has to wait.",
    "unstarted": "The sender had to stop before calling the provider.",
    "claim_expired": "The sender that had claimed it did not go on.",
    "missed": "The provider was asked, and showed no sign of it.",
    "absent": "The provider still showed no sign of it, so it can be sent again.",
    "found": "The provider was asked, and it has the message.",
    "sent": "The provider reported that it has the message.",
    "duplicate": "The provider holds a second copy, so it may have arrived twice.",
    "delayed": "The provider reported a delay in delivering it.",
    "delivered": "The recipient's server took it.",
    "soft_bounced": "Not delivered.",
    "bounced": "Bounced.",
    "complained": "Complaint.",
    "rejected": "Not delivered.",
    "failed": "Failed.",
    "suppressed": "Suppressed.",
    "cancelled": "Cancelled.",
    "expired": "Expired.",
    "key_conflict": "The app used this key again with other content, which was not sent.",
    "retried": "Put back in the queue.",
    "recovered": "Asked about after the database was restored.",
    "held_back": "Held back after the database was restored.",
    "unsubscribed": "The recipient unsubscribed from this topic.",
    "resubscribed": "The recipient subscribed to this topic again.",
    "verified": "Its link was used.",
    "redeemed": "Its link was used.",
    "case_opened": "A support case was opened.",
    "case_closed": "Its support case was closed.",
}

# By a sent receipt's `delivery`, where that is not bad news.
_AFTER_SENDING = {
    None: "The provider accepted it, and has not reported its delivery.",
    "delayed": "The provider is still trying to deliver it.",
    "delivered": "The recipient's server took it. If it is not in the inbox, look in spam or quarantine.",
}
_TONES = {"sent": "good", "delivered": "good", "cancelled": "quiet", "redirected": "quiet"} | dict.fromkeys(
    ("scheduled", "pending", "sending", "delayed"), "waiting"
)


class Line(Struct):
    at: datetime
    kind: str
    text: str


class Explained(Struct):
    outcome: str  # a word or two
    summary: str
    timeline: list[Line]
    advice: list[str]  # commands are in backticks


def outcome(story: Story) -> str:
    if story.state == "sent":
        return "redirected" if story.redirected else (story.delivery or "sent").replace("_", " ")
    return "may have arrived" if story.reason == "may_have_arrived" else story.state


def tone(story: Story) -> str:
    return _TONES.get(outcome(story), "bad")


def addressee(story: Story) -> str:
    return story.recipient or ("nobody" if story.kind == "nobody" else "(no longer held)")


def facts(story: Story) -> dict[str, str]:
    known = {
        "Receipt": story.id,
        "Key": story.key,
        "Tenant": story.tenant,
        "Request": story.request_id,
        "Provider's id": story.provider_message_id,
    }
    return {name: value for name, value in known.items() if value}


def explain(story: Story, sending: Sending) -> Explained:
    return Explained(outcome(story), _summary(story), _timeline(story), _advice(story, sending))


def is_empty(found: Found) -> bool:
    return not (found.receipts or found.standing.suppressions or found.standing.opt_outs)


def standing_notes(standing: Standing) -> list[str]:
    notes = []
    for suppression in standing.suppressions:
        reason = reason_for(f"suppressed_{suppression.reason}")
        notes.append(
            f"A suppression of the address was lifted at {moment(suppression.lifted_at)}."
            if suppression.lifted_at
            else f"Since {moment(suppression.created_at)}: {reason.meaning} {reason.fix}"
        )
    for opt_out in standing.opt_outs:
        where = f" in the tenant {quote(opt_out.tenant)}" if opt_out.tenant else ""
        notes.append(f"Since {moment(opt_out.created_at)}: Unsubscribed from {opt_out.topic}{where}.")
    return notes


def _because(story: Story) -> str:
    if not story.reason:
        return ""
    meaning = reason_for(story.reason).meaning
    return f"{meaning[:-1]} ({story.detail})." if story.detail else meaning


def _delivery_reason(story: Story) -> str:
    reasons = (step.reason for step in reversed(story.steps) if step.kind == story.delivery and step.reason)
    return next(reasons, story.delivery or "")


def _summary(story: Story) -> str:
    match story.state:
        case "sent" if story.redirected:
            return _REDIRECTED
        case "sent":
            return _AFTER_SENDING.get(story.delivery) or reason_for(_delivery_reason(story)).meaning
        case "scheduled":
            return f"It is due at {moment(story.send_at)}."
        case "sending" if story.in_doubt:
            return "It went to the provider, and no answer is on record. It is not sent again until that is settled."
        case "sending":
            return "A sender is preparing it."
        case "pending":
            when = f"It is next looked at after {moment(story.next_try_at)}." if story.next_try_at else "It is due now."
            return f"{_because(story)} {when}".strip()
    return _because(story) if story.reason == "may_have_arrived" else f"Never sent. {_because(story)}"


def _timeline(story: Story) -> list[Line]:
    later = f" for {moment(story.send_at)}" if story.send_at > story.created_at else ""
    lines = [Line(story.created_at, "queued", f"Queued{later}.")]
    # The summary already gives the reason that the receipt ended for.
    told = story.reason if story.finished_at else None
    return lines + [Line(step.at, step.kind, _words(step, told)) for step in story.steps]


def _words(step: Step, told: str | None) -> str:
    if step.kind == "attempted":
        return f"Handed to {step.account}{', redirected' if step.redirected else ''}."
    words = [STEPS.get(step.kind) or reason_for(step.kind).meaning]
    if step.reason and step.reason not in (step.kind, told) and step.kind != "case_opened":
        words.append(reason_for(step.reason).meaning)
    if step.code:
        words.append(f"({step.code})")
    if step.author:
        words.append(f"By {step.author}.")
    return " ".join(words)


def _advice(story: Story, sending: Sending) -> list[str]:
    if story.state == "sent":
        fix = "" if story.redirected or story.delivery in _AFTER_SENDING else reason_for(_delivery_reason(story)).fix
        return [fix] if fix else []
    reason = reason_for(story.reason or story.state)
    advice = [reason.fix] if reason.fix else []
    if story.finished_at is None:
        advice += pauses(sending, story.tenant, "chat" if story.kind == "chat" else "email")
        return advice + (silent_reconcile if story.in_doubt else silent_sender)(sending)
    if reason.retry_helps and story.retry in ("retried", "may_have_arrived"):
        flag = " --may-have-arrived" if story.retry == "may_have_arrived" else ""
        advice.append(f"Then run `sendledger retry {story.id}{flag}`.")
    elif reason.retry_helps and story.retry:
        advice.append(f"It cannot be retried: {NOT_RETRIED[story.retry]}.")
    return advice
