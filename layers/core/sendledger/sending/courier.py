"""Carries one claimed batch: look up, render, commit the attempts, call the provider, record the answers."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

from sendledger import directory, providers, settings
from sendledger.content.attachments import AttachmentStore
from sendledger.content.templates import Source
from sendledger.db.database import Database
from sendledger.db.errors import DatabaseError
from sendledger.db.outbox import Attempt, Claim, Outbox, Receipt, Result, Setback
from sendledger.directory import Member
from sendledger.errors import Unavailable, Unsendable
from sendledger.message import Message
from sendledger.providers.base import Answer, Outcome, Provider
from sendledger.sending.compose import Composer
from sendledger.sending.config import Config
from sendledger.sending.links import Links
from sendledger.sending.route import Route

log = logging.getLogger(__name__)

_FAILED_CALL = (Outcome.NOT_TAKEN, Outcome.UNANSWERED, Outcome.UNRECOGNISED)
# A directory function that casts ids raises this for one malformed id. The others are then asked for without it.
_BAD_VALUE = "SQLSTATE 22"


class Courier:
    """Everything that sending needs, built from settings without touching the network."""

    def __init__(self, environ: settings.Environ, database: Database) -> None:
        self.config = config = settings.read(Config, environ)
        timeout = config.request_timeout_seconds
        self.outbox = Outbox(
            database,
            config.env,
            lease=config.lease_seconds,
            backoff=config.backoff_seconds,
            gap=config.settle_gap_seconds,
        )
        self.database = database
        self.providers = [
            providers.build(name, environ, timeout=timeout, concurrency=config.concurrency)
            for name in config.provider_names
        ]
        self.chat = providers.build_chat(environ, timeout=timeout)
        self._directory = directory.build(environ, database)
        config.batch_size = min(config.batch_size, self._directory.largest_batch)
        self._composer = Composer(
            config,
            Links(environ),
            AttachmentStore(environ),
            lambda version: self.outbox.template_source(Source, version),
        )

    def carry(self, claim: Claim, route: Route, claimed_at: float, deadline: float) -> Counter[str]:
        """Counts the batch's outcomes. Both times are on `time.monotonic`; no call outlasts `deadline` or the lease."""
        last_start = min(claimed_at + self.config.lease_seconds, deadline) - self.config.request_timeout_seconds
        with ExitStack() as held:
            cleared: list[Message] = []
            try:
                messages, prepared = self._prepare(claim, route.provider, held)
                cleared = self._clear(claim, messages, prepared, last_start)
            finally:
                route.prepared(len(claim.receipts), len(cleared))
            calls = route.send(cleared, may_start=lambda: time.monotonic() <= last_start)

        counts = self._record(claim.batch, calls) if calls else Counter[str]()
        counts.update(setback.outcome for setback in prepared.values() if isinstance(setback, Setback))
        counts["stopped"] = len(messages) - len(cleared)
        log.info("batch carried", extra={"batch": claim.batch, "account": claim.account, "outcomes": dict(+counts)})
        return +counts

    def _prepare(
        self, claim: Claim, provider: Provider, held: ExitStack
    ) -> tuple[list[Message], dict[str, Attempt | Setback]]:
        members = self._look_up(claim.receipts)
        messages = []
        prepared: dict[str, Attempt | Setback] = {}
        for receipt in claim.receipts:
            try:
                if receipt.kind == "group":
                    page = self._directory.group(receipt.tenant, receipt.name, receipt.extras.resume)
                    self.outbox.expand_group(claim.batch, receipt.id, page.members, page.resume)
                    continue
                member = members.get(receipt.id)
                if isinstance(member, Unavailable):
                    raise Unavailable(member.reason, member.detail)
                message, prepared[receipt.id] = self._composer.compose(receipt, member, provider, held)
                messages.append(message)
            except Unsendable as error:
                prepared[receipt.id] = Setback("unsendable", error.reason, error.detail)
            except Unavailable as error:
                prepared[receipt.id] = Setback("unavailable", error.reason, error.detail)
            except DatabaseError as error:
                prepared[receipt.id] = Setback("unavailable", "database_error", f"SQLSTATE {error.sqlstate}")
            except Exception as error:
                # A fault of ours: this receipt waits for the fix and alarms, and the rest of the batch goes on.
                prepared[receipt.id] = Setback("unavailable", "internal_error", type(error).__name__)
                log.error("cannot prepare", extra={"receipt": receipt.id, "error": type(error).__name__})
            if receipt.request_id:
                log.info(
                    "prepared", extra={"receipt": receipt.id, "request_id": receipt.request_id, "batch": claim.batch}
                )
        return messages, prepared

    def _clear(
        self, claim: Claim, messages: list[Message], prepared: dict[str, Attempt | Setback], last_start: float
    ) -> list[Message]:
        """Commits the attempts, waits for their turn under a rate limit, and gives the messages that may go."""
        approved = self.outbox.commit_attempts(claim.batch, prepared, self.config.redirects) if prepared else set()
        if approved and claim.rate:
            delay = self.outbox.book_calls(claim.account, len(approved), claim.rate)
            time.sleep(max(0, min(delay, last_start - time.monotonic())))
        return [message for message in messages if message.receipt in approved]

    def _look_up(self, receipts: list[Receipt]) -> dict[str, Member | Unavailable | None]:
        """By receipt id, with one directory call for each tenant."""
        calls = defaultdict(list)
        for receipt in receipts:
            if receipt.kind == "member" and receipt.name:
                intent = receipt.extras.intent
                calls[receipt.tenant, intent is not None and intent.purpose == "verify_email"].append(receipt)
        answers: dict[str, Member | Unavailable | None] = {}
        for (tenant, to_verify), wanted in calls.items():
            read = self._directory.members_to_verify if to_verify else self._directory.members
            found = _read_members(read, tenant, list({receipt.name for receipt in wanted}))
            answers |= {receipt.id: found.get(receipt.name) for receipt in wanted}
        return answers

    def _record(self, batch: int, calls: list[tuple[Sequence[Message], list[Answer] | None]]) -> Counter[str]:
        accepted: dict[str, str | None] = {}
        others: list[Result] = []
        failed_calls = 0
        for messages, answers in calls:
            if answers is None:
                others += (Result(message.receipt, "unstarted") for message in messages)
                continue
            failed_calls += all(answer.outcome in _FAILED_CALL for answer in answers)
            for message, answer in zip(messages, answers, strict=True):
                if answer.outcome is Outcome.ACCEPTED:
                    accepted[message.receipt] = answer.message_id
                else:
                    others.append(
                        Result(message.receipt, answer.outcome.value, answer.reason, answer.code, answer.retry_after)
                    )
        self.outbox.record(batch, accepted, others, failed_calls)
        return Counter(result.outcome for result in others) + Counter(accepted=len(accepted))


def _read_members(
    read: Callable[[str, Sequence[str]], dict[str, Member]], tenant: str, ids: Sequence[str]
) -> Mapping[str, Member | Unavailable]:
    try:
        return read(tenant, ids)
    except Unavailable as error:
        if len(ids) == 1 or not (error.detail or "").startswith(_BAD_VALUE):
            return dict.fromkeys(ids, error)
    half = len(ids) // 2
    return {**_read_members(read, tenant, ids[:half]), **_read_members(read, tenant, ids[half:])}
