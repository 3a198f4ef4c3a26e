-- One row per case. `cause` is what opened it, and `outcome` is how its message stands now.
create or replace view sendledger.support_cases as
select c.id, c.intent_id, i.receipt_id, i.tenant collate "default" as tenant, i.purpose, c.queue, c.cause,
  case when i.redeemed_at is not null then i.ended
    when r.state = 'sent' then coalesce(r.delivery, r.state)
    else coalesce(r.reason_code, r.state) end as outcome,
  i.labels, c.opened_at, c.closed_at, c.closed_by
from sendledger.cases c
cross join lateral (select * from sendledger.intents where id = c.intent_id limit 1) i
-- Naming the event too keeps the planner from walking all events to find it.
left join lateral (select * from sendledger.receipts where id = i.receipt_id and event_id = i.event_id limit 1) r on true;
