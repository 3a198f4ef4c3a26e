"""What the pages about receipts show."""

from sendledger.console.markup import pairs, with_code
from sendledger.db.support import Case, Sending, Story
from sendledger.explain import timeline
from sendledger.explain.times import moment


def row(story: Story) -> dict[str, object]:
    outcome, reason = timeline.outcome(story), (story.reason or "").replace("_", " ")
    return {
        "id": story.id,
        "queued": moment(story.created_at),
        "to": timeline.addressee(story),
        "template": story.template,
        "key": story.key,
        "tenant": story.tenant,
        "outcome": outcome,
        "tone": timeline.tone(story),
        "reason": reason.removeprefix(outcome).strip(),
    }


def card(story: Story, sending: Sending) -> dict[str, object]:
    explained = timeline.explain(story, sending)
    return row(story) | {
        "summary": explained.summary,
        "lines": [{"at": moment(line.at), "text": line.text} for line in explained.timeline],
        "advice": " ".join(map(with_code, explained.advice)),
        "facts": pairs(timeline.facts(story)),
    }


def case_row(case: Case) -> dict[str, object]:
    return {
        "id": case.id,
        "receipt": case.receipt_id,
        "opened": moment(case.opened_at),
        "queue": case.queue,
        "to": case.recipient or "(no longer held)",
        "tenant": case.tenant,
        "purpose": case.purpose.replace("_", " "),
        "cause": case.cause,
        "outcome": (case.outcome or "").replace("_", " "),
        "labels": ", ".join(f"{name}: {value}" for name, value in case.labels.items()),
        "closed_by": case.closed_by,
    }
