"""Every reason that a receipt can carry. Run as a module, it prints docs/reasons.md."""

from typing import NamedTuple


class Reason(NamedTuple):
    meaning: str
    fix: str = ""
    retry_helps: bool = True  # once the fix is made


_NEW_KEY = "and enqueue the mail under a new key."
_DOCTOR = "Run `sendledger doctor`."
_LIFT = "`sendledger suppressions lift ADDRESS --policy POLICY`"
_NEW_LINK = "Have the person ask for a new link."
_SEE_PROVIDER = "Look the error code up in the provider's documentation."

GROUPS: dict[str, dict[str, Reason]] = {
    "The recipient": {
        "bad_address": Reason(
            "The address is not one that mail can be sent to.",
            f"Correct a member's address in the directory. For any other, correct it {_NEW_KEY}",
        ),
        "no_such_member": Reason("The directory has no member with this id.", "Check the id and the tenant."),
        "no_address": Reason("The directory has no usable address for this member.", "Give them one."),
        "no_recipient": Reason(
            "The app gave no recipient, or a null one.", f"Find out why the list was empty, {_NEW_KEY}", False
        ),
        "empty_group": Reason("The group had no members.", "Check its name and who is in it."),
        "unknown_chat": Reason("No chat webhook has this name.", "Add it to `SENDLEDGER_CHAT_WEBHOOKS`."),
        "unconfirmed": Reason(
            "Someone typed this address, and nobody has confirmed it.",
            "Send a confirmation with `request_address_confirmation`, and wait for its button to be pressed.",
        ),
        "unsubscribed": Reason(
            "The person has unsubscribed from this topic.", "If they ask for it again, call `set_topic`."
        ),
        "suppressed_bounced": Reason(
            "The address is suppressed, because earlier mail to it bounced.", f"If it works again, run {_LIFT}."
        ),
        "suppressed_complained": Reason(
            "The address is suppressed, because its owner reported earlier mail as spam.",
            f"If they ask for mail again, run {_LIFT}.",
        ),
        "suppressed_manual": Reason(
            "An operator has suppressed the address.", f"If that no longer holds, run {_LIFT}."
        ),
        "inactive_recipient": Reason(
            "The provider has this address on its own suppression list.", "Reactivate it at the provider."
        ),
    },
    "The content": {
        "missing_variable": Reason(
            "The event's data lacks a variable that the template requires.", f"Pass it, {_NEW_KEY}", False
        ),
        "bad_data": Reason("The event's data cannot be read.", f"Correct it, {_NEW_KEY}", False),
        "empty_subject": Reason("The subject came out blank.", f"Correct the template or the data, {_NEW_KEY}", False),
        "missing_footer": Reason(
            "The template has no footer for this kind of recipient.", f"Add one, push the templates, {_NEW_KEY}", False
        ),
        "too_large": Reason("The message is over a size limit.", f"Make it smaller, {_NEW_KEY}", False),
        "bad_attachment": Reason(
            "An attachment is malformed, missing, or in a bucket that is not allowed.",
            f"Restore the object or allow the bucket. Otherwise correct the attachment {_NEW_KEY}",
        ),
        "forbidden_attachment": Reason(
            "The provider does not carry this type of attachment.", f"Link to the file instead, {_NEW_KEY}", False
        ),
        "invalid_message": Reason("The provider found the message invalid.", _SEE_PROVIDER),
        "invalid_request": Reason("The provider could not read the request.", _SEE_PROVIDER),
        "message_rejected": Reason(
            "The provider rejected the content, as it does for a virus.", f"Correct it, {_NEW_KEY}", False
        ),
    },
    "Stopped on purpose": {
        "cancelled_by_app": Reason("The app cancelled it.", "", False),
        "erased": Reason("The person or the tenant was erased before it was sent.", "", False),
        "restamped": Reason("This database is a copy, and the mail belonged to the original.", "", False),
        "drill_ended": Reason("It belonged to a drill that ended before it was sent.", "", False),
        "not_production": Reason("Chat is posted only in production.", "", False),
        "replaced": Reason("A later event with the same collapse key took its place.", "", False),
        "first_not_sent": Reason(
            "It is a follow-up, and this person was not sent the first message.", "Retry the first message before it."
        ),
        "expired": Reason(
            "It could not be sent before it expired.",
            "See what held it up: `sendledger status`. Retry it if still useful.",
        ),
    },
    "Links": {
        "superseded": Reason("A newer link was asked for before this one was sent.", "", False),
        "link_used": Reason("The link had already been used.", "", False),
        "over_budget": Reason(
            "Too much mail to typed addresses was asked for by this member or tenant, or for this address.",
            "Ask again later. If the demand is real, raise the budget with `set_budget`.",
            False,
        ),
        "address_changed": Reason("The member's address changed between two attempts.", _NEW_LINK, False),
        "secret_changed": Reason("The secret that made the link is no longer configured.", _NEW_LINK, False),
    },
    "Waiting": {
        "waiting_for_first": Reason("It is a follow-up, and the first message is not finished."),
        "flap_control": Reason("Another message with the same collapse key went, or is going, too recently."),
        "unstarted": Reason("A sender claimed it, but had to stop before calling the provider."),
        "claim_expired": Reason("A sender claimed it, but died or stalled before calling the provider."),
        "rate_limited": Reason("The provider asked senders to slow down.", "If it lasts, set `SENDLEDGER_RATE_LIMIT`."),
        "directory_unreadable": Reason("The directory of members could not be read.", _DOCTOR),
        "storage_unavailable": Reason("An attachment could not be read from S3.", "Check the sender's access to it."),
        "setting_missing": Reason("The sender lacks a setting that this message's links need.", "Set it."),
        "database_error": Reason("The database failed while the message was being prepared.", "See its log."),
        "internal_error": Reason(
            "A fault in sendledger stopped the message from being prepared.", "Report it, with the sender's log."
        ),
        "awaiting_approval": Reason(
            "Until the provider approves the account, it sends only to the sender's own domain.",
            "Ask the provider for approval.",
        ),
        "sandbox_recipient": Reason(
            "The account is in the provider's sandbox, and this recipient is not verified there.",
            "Ask the provider for production access.",
        ),
        "webhook_revoked": Reason("The chat webhook no longer works.", "Put a new one in `SENDLEDGER_CHAT_WEBHOOKS`."),
        "channel_archived": Reason("The chat channel is archived.", "Restore it, or point the webhook at another."),
    },
    "The provider did not take it": {
        "unreachable": Reason("The provider could not be reached.", "If it lasts, check the sender's route out."),
        "bad_certificate": Reason("The provider's TLS certificate was not trusted.", "Check its URL and any proxy."),
        "credentials_timeout": Reason("AWS credentials could not be fetched in time.", _DOCTOR),
        "maintenance": Reason("The provider was down for maintenance."),
        "outage": Reason("Several calls to the provider failed in a row.", "See the provider's status page."),
        "batch_rejected": Reason("The provider rejected its whole batch, so it goes again in a smaller one."),
        "batch_too_large": Reason("Its batch was too large, so it goes again in a smaller one."),
        "unrecognised_answer": Reason("The provider turned it away with an error that we do not know.", _SEE_PROVIDER),
        "out_of_tries": Reason("Every one of its tries failed.", "Put right what the last try met."),
    },
    "The provider's account": {
        "bad_token": Reason("The provider refused the token or key.", f"Replace it. {_DOCTOR}"),
        "no_credentials": Reason("The sender has no AWS credentials.", _DOCTOR),
        "access_denied": Reason("The token or role may not send.", _DOCTOR),
        "ip_not_allowed": Reason("The provider does not allow the sender's IP address.", "Allow it at the provider."),
        "bad_sender": Reason("The provider refused the From address.", "Correct `SENDLEDGER_FROM`."),
        "sender_unverified": Reason("The From address or its domain is not verified.", "Verify it at the provider."),
        "bad_stream": Reason("The message stream or configuration set is missing or cannot send.", _DOCTOR),
        "wrong_endpoint": Reason("The provider's URL does not lead to its API.", "Correct or unset the URL setting."),
        "quota": Reason("The account has used up its allowance.", "Raise it at the provider, or wait until it renews."),
        "account_disabled": Reason("The provider has stopped the account from sending.", "Ask the provider why."),
        "probe_failed": Reason("This is a probe, and the provider did not accept it.", "", False),
    },
    "No answer": {
        "unanswered": Reason("The provider gave no usable answer. It is not sent again until that is settled."),
        "timeout": Reason("The provider did not answer in time."),
        "connection_lost": Reason("The connection broke before the provider had answered."),
        "server_error": Reason("The provider answered with an error of its own, perhaps after accepting the message."),
        "unreadable_answer": Reason("The provider's answer did not name the message."),
        "answer_too_large": Reason("The provider's answer was too large to be one of its own."),
        "still_in_progress": Reason("The provider was still working on the first request."),
        "request_changed": Reason("The message is no longer what was first sent, so it cannot safely be repeated."),
        "absent": Reason("An attempt got no answer, and the provider turned out not to have the message."),
        "may_have_arrived": Reason(
            "It may have been sent, and there is no way left to find out.",
            "Ask the recipient, or look in the provider's own log. Sending it again risks a duplicate.",
        ),
    },
    "After it was sent": {
        "soft_bounce": Reason("The recipient's server turned it away for now, as for a full mailbox."),
        "hard_bounce": Reason("The recipient's server turned it away for good.", "Ask the person for another address."),
        "complaint": Reason("The recipient reported it as spam."),
        "provider_rejected": Reason("The provider accepted it, then did not deliver it.", "See the provider's log."),
        "provider_suppressed": Reason(
            "The provider withheld it, because the address is on its own suppression list.",
            f"If the address works again, reactivate it at the provider and run {_LIFT}.",
        ),
    },
}

REASONS = {name: reason for group in GROUPS.values() for name, reason in group.items()}

# Why `retry` leaves a receipt alone, by the verdict of `sendledger.retry_verdict`.
NOT_RETRIED = {
    "may_have_arrived": "it may have arrived: add --may-have-arrived to risk a duplicate",
    "blanked": "its recipient or data is no longer held",
    "withdrawn": "the app cancelled its event",
    "link_ended": "its link no longer works, so the person must ask for a new one",
    "replaced": "a later message took its place",
    "restamped": "it belongs to the database that this one was copied from",
    "nobody": "it has no recipient",
}


def reason_for(name: str) -> Reason:
    """A database can be newer than this code, so an unknown reason stands for itself."""
    return REASONS.get(name) or Reason(f"{name.replace('_', ' ').capitalize()}.")


def reference_page() -> str:
    lines = [
        "# Reasons",
        "",
        "A receipt that is waiting or that ended unsent carries one of these in `reason_code`. Its `reason` adds a",
        "detail where there is one, as in `missing_variable: total`. Steps in the ledger and paused providers use the",
        "same words. Waiting mail goes by itself once the cause is gone; mail that has ended needs",
        "[`sendledger retry`](operations.md#retry).",
        "",
        "`python -m sendledger.explain.reasons > docs/reasons.md` writes this page from the table that `why` uses.",
    ]
    for title, group in GROUPS.items():
        lines += ["", f"## {title}", "", "| Reason | Meaning | Fix |", "|---|---|---|"]
        lines += [f"| `{name}` | {reason.meaning} | {reason.fix} |" for name, reason in group.items()]
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference_page())
