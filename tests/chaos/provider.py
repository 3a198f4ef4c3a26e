"""The provider's side: a search that remembers what it hid, and events on their way to the real intake."""

import time
from collections import defaultdict, deque
from random import Random

import urllib3

from sendledger.testing import standins
from sendledger.web.feedback import take_queued

_EVENTS_AT_ONCE = 500
_USUAL_LAG = 0.4  # so that most events come after the answer is recorded, and some before


class WatchedPostmark(standins.Postmark):
    def __init__(self, **options):
        super().__init__(**options)
        self.lag = 0  # unlike `search_lag`, raising it hides nothing that a search could already have seen
        self.flickered = defaultdict(list)  # by receipt: when a search missed what it had indexed
        self._indexed_until = 0

    async def handle(self, request, body):
        if not (receipt := request.query.get("metadata_receipt")):
            return await super().handle(request, body)
        now, flickers = time.time(), self.fired["search_flicker"]
        self._indexed_until = max(self._indexed_until, now - self.lag)
        self.search_lag = now - self._indexed_until
        reply = await super().handle(request, body)
        if self.fired["search_flicker"] > flickers:
            self.flickered[receipt].append(now)
        elif reply.status == 200 and not reply.body["Messages"] and receipt in self._by_receipt:
            self.fired["search_lag"] += 1
        return reply


STAND_INS = {"postmark": WatchedPostmark, "ses": standins.Ses, "resend": standins.Resend}


class Events:
    """Follows the stand-in's record and tells the intake of it, in order unless a fault says otherwise.

    SES is settled by events, so each of its messages has one, and they wait in a queue whose depth SQS reports.
    Elsewhere only a few do: more would settle the doubts that the search or the replay is there to settle.
    """

    def __init__(self, plan, stand_in, database, webhook_url):
        self.lag = 0  # before the queue, where nobody can see them waiting
        self.put_back_for = 0  # makes the next batch fail, and come again after this many seconds
        self.withheld = self.put_back = self.taken = 0
        self._stand_in, self._database, self._webhook_url = stand_in, database, webhook_url
        self._by_queue = plan.provider == "ses"
        self._random = Random(f"{plan.seed}/events")
        self._seen = 0
        self._queue = deque()
        self._returning = []

    @property
    def idle(self):
        return self._seen == len(self._stand_in.accepted) and not self._queue and not self._returning

    def deliver(self):
        now = time.time()
        for record in self._stand_in.accepted[self._seen :]:
            if record.at > now - _USUAL_LAG - self.lag:
                self.withheld += record.at <= now - _USUAL_LAG
                break
            self._seen += 1
            roll = self._random.random()
            self._queue += [(record, "sent")] * self._by_queue + [(record, "delivered")] * (
                (roll < 0.01) + (roll < 0.002)
            )
        self._queue += [event for at, event in self._returning if at <= now]
        self._returning = [(at, event) for at, event in self._returning if at > now]
        while self._queue:
            self._stand_in.queued_events = len(self._queue) + len(self._returning)
            batch = [self._queue.popleft() for _ in range(min(len(self._queue), _EVENTS_AT_ONCE))]
            self._random.shuffle(batch)
            wait, self.put_back_for = self.put_back_for, 0
            failed = batch if wait else self._take(batch)
            self.put_back += bool(wait)
            self.taken += len(batch) - len(failed)
            self._returning += [(time.time() + (wait or 0.3), event) for event in failed]
        self._stand_in.queued_events = len(self._returning)

    def _take(self, batch):
        """Gives those that must come again."""
        events = [self._stand_in.event(*one) for one in batch]
        if not self._by_queue:
            return [one for one, event in zip(batch, events, strict=True) if not self._post(event)]
        records = [{"messageId": place, "body": event.body.decode()} for place, event in enumerate(events)]
        return [batch[place] for place in take_queued(self._database, records)]

    def _post(self, event):
        try:
            options = {"body": event.body, "headers": event.headers, "retries": False, "timeout": 1}
            return urllib3.request("POST", self._webhook_url, **options).status == 200
        except urllib3.exceptions.HTTPError:
            return False
