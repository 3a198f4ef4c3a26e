"""The app. It writes its own rows in the same transactions as its mail, and those rows are what the judge believes."""

import re
import time
from collections import Counter
from random import Random

import psycopg

SCHEMA = """
create table public.orders (n integer primary key, key text not null, tenant text not null, stopped integer);
grant all on public.orders, public.people to sendledger_app;
"""

# Order n mails order-n@example.com. A tenth go to members, and one in 25 is scheduled for a second later.
_PLACE = """
with wanted as (
    select n, 'order:' || n as key, 'tenant-' || n / 50 %% 3 as tenant from unnest(%(numbers)s::integer[]) n),
  placed as (insert into public.orders select * from wanted on conflict do nothing),
  joined as (
    insert into public.people (id, email) select n, 'order-' || n || '@example.com' from wanted where n %% 500 < 50
    on conflict do nothing)
select count(sendledger.enqueue(key, 'note',
  array[case when n %% 500 < 50 then 'member:' || n else 'verified:order-' || n || '@example.com' end],
  jsonb_build_object('n', n), tenant, send_at => case when n %% 25 = 1 then now() + interval '1 second' end))
from wanted
"""
# `stopped` stays null until the order is cancelled, and is 0 if that came too late.
_CANCEL = """
update public.orders o set stopped = (select stopped from sendledger.cancel(o.key, o.tenant))
where n = any(%(numbers)s::integer[]) and stopped is null
"""
# A cancellation in time frees its key, and order -n then takes the key of order n.
_REORDER = """
with placed as (
  insert into public.orders select -n, key, tenant from public.orders
  where n = any(%(numbers)s::integer[]) and stopped = 1 on conflict do nothing returning *)
select count(sendledger.enqueue(key, 'note', array['verified:order-' || n || '@example.com'], '{}', tenant)) from placed
"""


def address(number):
    return f"order-{number}@example.com"


def _number(to):
    return int(found[1]) if (found := re.match(r"order-(\d+)@", to)) else 0


class Shop:
    def __init__(self, url, seed):
        self.done = Counter()
        self._url = url
        self._random = Random(f"{seed}/shop")
        self._connection = None
        self._next = 1
        self._to_cancel = []
        self._to_repeat = []

    def trade(self, count, last_accepted):
        """Commits `count` orders, with a share of rollbacks, repeats and cancellations around them."""
        random = self._random
        if random.random() < 0.5:
            self._transact("rolled back", _PLACE, self._numbers(1 + count // 10), commit=False)
        numbers = self._numbers(count)
        self._transact("committed", _PLACE, numbers)
        some = random.sample(numbers, min(count, 4 + count // 25))
        # Some are cancelled at once, racing their claim, and some as the senders reach them.
        self._to_cancel += some[3::6]
        reached = [number for number in self._to_cancel if number <= _number(last_accepted) + count // 2]
        self._to_cancel = [number for number in self._to_cancel if number not in reached]
        cancelled = some[0::6] + reached
        self._transact("cancelled", _CANCEL, cancelled)
        self._transact(None, _REORDER, cancelled[::2])
        if random.random() < 0.2:
            self._transact("cancelled, then rolled back", _CANCEL, some[1::3], commit=False)
        self._to_repeat += some[2::3]
        self._transact("repeated", _PLACE, some[2::6] + random.sample(self._to_repeat, len(some[2::6])))

    def close(self):
        if self._connection:
            self._connection.close()
            self._connection = None

    def _numbers(self, count):
        self._next += count
        return list(range(self._next - count, self._next))

    def _transact(self, act, statement, numbers, commit=True):
        """Like any app, it cannot tell whether a commit with no answer happened, and does it all again."""
        give_up_at = time.monotonic() + 120
        while numbers:
            try:
                self._connection = self._connection or psycopg.connect(self._url, sslmode="disable")
                self._connection.execute(statement, {"numbers": numbers})
                (self._connection.commit if commit else self._connection.rollback)()
                break
            except psycopg.OperationalError:
                if time.monotonic() > give_up_at:
                    raise
                self.close()
                time.sleep(0.05)
        if act:
            self.done[act] += len(numbers)
