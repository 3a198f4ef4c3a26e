-- The drill's own receipts. They are of kind `probe`, so whoever sends one sends it to the discard address.

-- It is not due for an hour, which keeps live senders from it while the drill runs.
create or replace function sendledger.add_drill(p_environment text, p_account text) returns uuid
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_now timestamptz := clock_timestamp();
  v_receipt uuid := sendledger.new_id(v_now);
begin
  if not exists (select from sendledger.accounts where name = p_account) then perform sendledger.add_account(p_account); end if;
  if sendledger.check_environment(p_environment) or exists (
    select from sendledger.accounts where name = p_account and (paused_by_operator or paused_at is not null)) then
    perform sendledger.refuse('SL030', 'sending is paused', 'See why with: sendledger status');
  end if;
  perform sendledger.queue_probe(v_receipt, 'drill', p_account, v_now, v_now + interval '1 hour', 'waiting');
  return v_receipt;
end $$;

-- Locks a drill's unfinished receipt. Any other receipt is not found.
create or replace function sendledger.lock_drill(p_id uuid) returns setof sendledger.queue language sql as $$
  select * from sendledger.queue
  where id = p_id and exists (select from sendledger.messages where id = p_id and kind = 'probe' and recipient like 'drill:%')
  for update
$$;

-- `claim`, for one receipt. A replay need not wait for the lease to end: the drill has seen its own call return.
create or replace function sendledger.claim_drill(p_id uuid, p_account text, p_rate float8, p_lease float8, p_replay boolean)
returns json language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_wait float8 := date_part('epoch', greatest(
    (select throttled_until from sendledger.accounts where name = p_account), now()) - now());
begin
  perform from sendledger.lock_drill(p_id) where case when p_replay then attempted_in is not null else stage <> 'leased' end;
  if not found then return '{}'; end if;
  if v_wait > 0 then return json_build_object('wait', v_wait, 'throttled', true); end if;
  return sendledger.lease(nextval('sendledger.batch_ids'), array[p_id], p_account,
    case when p_replay then 'replay' else 'send' end, p_rate, p_lease, '{}', clock_timestamp());
end $$;

-- Where a drill's receipt stands. `heard` holds the provider's ids that events have named.
create or replace function sendledger.drill_state(p_id uuid) returns json
language sql security definer set search_path = pg_catalog, pg_temp as $$
  select json_build_object(
    'message_id', m.provider_message_id,
    'doubted_in', (select attempted_in from sendledger.queue where id = p_id),
    'proof', (
      select kind from sendledger.entries where receipt_id = p_id and kind in ('accepted', 'found', 'sent')
      order by at limit 1),
    'sends', (
      select count(*) from sendledger.attempts a
      where receipt_id = p_id and (select purpose from sendledger.batches where id = a.batch_id) = 'send'),
    'heard', array(
      select distinct provider_message_id from sendledger.entries
      where receipt_id = p_id and kind not in ('accepted', 'found') and provider_message_id is not null),
    'has_feedback', (
      select heard_until > '-infinity' from sendledger.accounts where name = sendledger.recipient_name(m.recipient)))
  from sendledger.messages m where id = p_id and kind = 'probe' and recipient like 'drill:%'
$$;

-- Leaves nothing of a failed drill for live senders to retry, or for alarms to count.
create or replace function sendledger.end_drill(p_id uuid) returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
  select sendledger.finish(array(select id from sendledger.lock_drill(p_id)), 'cancelled', 'drill_ended')
$$;
