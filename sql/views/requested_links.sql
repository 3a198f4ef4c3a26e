-- Whether each intent's link still works: `ended` is null while it does. Private.
-- Being superseded or expired follows from other facts, so it holds at once and takes no lock. Clean-up stores it later.
create or replace view sendledger.intent_links as
select i.id,
  case
    when i.ended is not null then i.ended
    when t.mismatch is not null then 'failed'
    when exists (
      select from sendledger.intents newer
      where newer.subject = i.subject and newer.id > i.id and not newer.over_budget and newer.created_at < i.expires_at
      offset 0) then 'superseded'
    when i.expires_at <= statement_timestamp() then 'expired'
  end as ended,
  case when i.ended is null then t.mismatch else i.reason end as reason
from sendledger.intents i
left join sendledger.intent_tokens t on t.intent_id = i.id;

-- One row per intent. Until its link ends, its state is that of its one message.
create or replace view sendledger.intent_status as
select i.id, i.purpose, i.tenant collate "default" as tenant, r.key, r.recipient, i.member,
  case
    when l.ended in ('verified', 'redeemed') then l.ended
    when r.state in ('failed', 'suppressed') then 'failed'
    when l.ended is not null then l.ended
    when r.state in ('scheduled', 'pending') then 'queued'
    when r.state = 'cancelled' then 'failed'
    else r.state
  end as state,
  case when i.redeemed_at is null then coalesce(l.reason, r.reason) end as reason,
  r.request_id, i.labels, i.event_id, i.receipt_id, r.state as receipt_state, r.delivery,
  i.created_at, i.expires_at, i.redeemed_at
from sendledger.intents i
join sendledger.intent_links l on l.id = i.id
left join sendledger.receipts r on r.id = i.receipt_id;
