-- One row per message: where it stands, and why.
create or replace view sendledger.receipts as
select m.id, m.event_id, e.tenant collate "default" as tenant, e.key, e.template collate "default" as template,
  e.request_id, m.recipient,
  case
    when m.final_state is not null then m.final_state
    when q.stage = 'leased' then 'sending'
    when e.send_at > greatest(statement_timestamp(), e.created_at) then 'scheduled'
    else 'pending'
  end as state,
  coalesce(m.reason || coalesce(': ' || m.detail, ''), q.reason || coalesce(': ' || q.detail, '')) as reason,
  m.delivery,
  (select count(*)::integer from sendledger.attempts a where a.receipt_id = m.id) as attempts,
  split_part(coalesce(m.account, latest.account), '/', 1) as provider,
  m.provider_message_id,
  coalesce(latest.redirected, m.reason = 'not_production', false) as redirected,
  e.send_at,
  coalesce(m.reason, q.reason) as reason_code,
  e.created_at, e.expires_at, m.finished_at
from sendledger.messages m
join sendledger.events e on e.id = m.event_id
left join sendledger.queue q on q.id = m.id
left join lateral (
  select account, redirected from sendledger.attempts a where a.receipt_id = m.id order by batch_id desc limit 1
) latest on true;
