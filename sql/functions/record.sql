-- Step three of sending: what an answer does to a receipt.

-- The one transition for each outcome. `first_retry_at_once` is for outcomes that come after a wait of their own.
create or replace function sendledger.outcomes()
returns table (outcome text, next text, spends_try boolean, backs_off boolean, first_retry_at_once boolean)
language sql immutable as $$
  values
    -- What a provider answered.
    ('accepted',        'sent',    false, false, false),
    ('refused',         'failed',  false, false, false),
    ('not_taken',       'pending', true,  true,  false),
    ('throttled',       'pending', false, false, false),
    ('held',            'pending', false, true,  false),
    ('account_trouble', 'pending', false, true,  true),
    ('unrecognised',    'pending', true,  true,  false),
    ('unanswered',      'sending', false, false, false),
    -- Why the provider was not called.
    ('unsendable',      'failed',  false, false, false),
    ('unavailable',     'pending', false, true,  false),
    ('unstarted',       'pending', false, false, false),
    -- What was found once the lease had ended.
    ('absent',          'pending', true,  true,  true),
    ('claim_expired',   'pending', true,  true,  true)
$$;

create or replace function sendledger.backoff(p_seconds float8, p_setbacks integer, p_longest float8) returns interval
language sql volatile as $$
  select make_interval(secs => least(p_seconds * 2 ^ least(p_setbacks, 30), p_longest) * (0.5 + random() / 2))
$$;

-- Takes locked receipts out of the queue and wakes those that wait for them.
create or replace function sendledger.dequeue(p_ids uuid[]) returns void language plpgsql as $$
begin
  delete from sendledger.queue where id = any(p_ids);
  update sendledger.queue set stage = 'ready', waits_for = null, due_at = clock_timestamp()
  where id = any(array(select id from sendledger.queue where waits_for = any(p_ids) for no key update skip locked));
end $$;

-- Ends locked receipts unsent.
create or replace function sendledger.finish(
  p_ids uuid[], p_state text, p_reason text, p_detail text default null, p_code text default null
) returns void language plpgsql as $$
begin
  perform sendledger.dequeue(p_ids);
  with finished as (
    update sendledger.messages
    set final_state = p_state, reason = p_reason, detail = p_detail, finished_at = clock_timestamp()
    where id = any(p_ids) and final_state is null
    returning id
  )
  insert into sendledger.entries (receipt_id, kind, reason, code) select id, p_state, p_reason, p_code from finished;
end $$;

-- Takes {receipt id: the provider's id} as proof of acceptance, which holds whatever the receipt's state and
-- whoever holds its claim. `p_how` is the ledger's word for the proof. The queue rows must be locked.
create or replace function sendledger.mark_sent(p_proofs jsonb, p_account text, p_how text, p_batch bigint default null)
returns void language plpgsql as $$
declare
  v_ids uuid[] := array(select jsonb_object_keys(p_proofs)::uuid);
  v_now timestamptz := clock_timestamp();
  v_count integer;
begin
  with sent as (
    update sendledger.messages
    set final_state = 'sent', reason = null, detail = null, finished_at = v_now, account = p_account,
      provider_message_id = p_proofs ->> id::text
    where id = any(v_ids) and final_state is distinct from 'sent'
    returning id, provider_message_id
  )
  insert into sendledger.entries (at, receipt_id, batch_id, kind, provider_message_id)
  select v_now, id, p_batch, p_how, provider_message_id from sent;
  get diagnostics v_count = row_count;
  perform sendledger.dequeue(v_ids);
  if v_count < cardinality(v_ids) then
    perform sendledger.note_duplicate(id, p_proofs ->> id::text)
    from sendledger.messages where id = any(v_ids) and provider_message_id <> p_proofs ->> id::text;
  end if;
end $$;

-- The provider holds a second copy of this receipt's message, under this id.
create or replace function sendledger.note_duplicate(p_id uuid, p_provider_message_id text) returns void language sql as $$
  insert into sendledger.entries (receipt_id, kind, provider_message_id)
  select p_id, 'duplicate', p_provider_message_id
  where not exists (
    select from sendledger.entries
    where receipt_id = p_id and kind = 'duplicate' and provider_message_id = p_provider_message_id)
$$;

-- Applies any outcome but `accepted` to one locked receipt.
create or replace function sendledger.transition(
  p_id uuid, p_outcome text, p_backoff float8, p_reason text default null, p_detail text default null,
  p_code text default null, p_in_outage boolean default false
) returns void language plpgsql as $$
declare
  c_tries constant integer := 10;
  v_now timestamptz := clock_timestamp();
  v_rule record;
  v_queued sendledger.queue;
  v_batch sendledger.batches;
  v_reason text := coalesce(p_reason, p_outcome);
  v_tries integer;
  v_due timestamptz := v_now;
begin
  select * into strict v_rule from sendledger.outcomes() where outcome = p_outcome and next <> 'sent';
  select * into strict v_queued from sendledger.queue where id = p_id;
  select * into v_batch from sendledger.batches where id = v_queued.batch_id;
  insert into sendledger.entries (receipt_id, batch_id, kind, reason, code)
  values (p_id, v_queued.batch_id, p_outcome, p_reason, p_code);
  if v_rule.backs_off and not (v_rule.first_retry_at_once and v_queued.setbacks = 0) or v_batch.purpose = 'replay' then
    v_due := v_now + sendledger.backoff(p_backoff, v_queued.setbacks, 3600);
  end if;
  -- Chat has no probe to tell an outage from a bad message, so it is tried until it expires.
  v_tries := v_queued.tries + (v_rule.spends_try and not p_in_outage and v_queued.channel = 'email')::integer;

  if v_batch.purpose = 'probe' then
    perform sendledger.finish(array[p_id], 'failed', 'probe_failed');
  elsif v_batch.purpose = 'replay' then
    -- Only acceptance resolves a replay. The first sender's word no longer covers every call, so nobody holds the claim.
    update sendledger.queue set batch_id = null, due_at = v_due, setbacks = least(setbacks + 1, 100) where id = p_id;
  elsif v_rule.next = 'sending' then
    update sendledger.queue set reason = p_outcome, detail = null where id = p_id;
  elsif v_rule.next = 'failed' or p_outcome = 'unrecognised' and exists (
    select from sendledger.entries where receipt_id = p_id and kind = p_outcome and batch_id <> v_queued.batch_id) then
    perform sendledger.finish(array[p_id], 'failed', v_reason, p_detail);
  elsif v_tries >= c_tries then
    perform sendledger.finish(array[p_id], 'failed', 'out_of_tries', v_reason);
  else
    update sendledger.queue
    set stage = case when v_due > v_now then 'waiting' else 'ready' end,
      -- With no wait, it goes back to its old place in line.
      due_at = case when v_due > v_now then least(v_due, expires_at)
        else (select e.send_at from sendledger.events e
          where e.id = (select event_id from sendledger.messages where id = p_id)) end,
      batch_id = null, attempted_in = null, missed_at = null, reason = v_reason, detail = p_detail,
      tries = v_tries, setbacks = least(setbacks + v_rule.backs_off::integer, 100),
      -- Whatever shared a batch with poison travels in smaller ones, until the culprit is alone.
      batch_cap = case when v_rule.spends_try then least(batch_cap, ceil(v_batch.size / 8.0)) else batch_cap end
    where id = p_id;
  end if;
end $$;

-- Records a batch's answers: {receipt id: the provider's id} for those accepted, and {id, outcome, reason, code,
-- retry_after} for each of the others. `p_failed_calls` counts requests that got no usable answer.
create or replace function sendledger.record(
  p_batch bigint, p_accepted jsonb, p_others jsonb, p_failed_calls integer, p_backoff float8
) returns void language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_batch sendledger.batches;
  v_paused boolean;
  v_other record;
begin
  select * into v_batch from sendledger.batches where id = p_batch for no key update;
  if v_batch.recorded then return; end if;
  perform from sendledger.queue
  where id = any(array(
    select jsonb_object_keys(p_accepted)::uuid union all select (jsonb_array_elements(p_others)->>'id')::uuid))
  order by id for update;

  perform sendledger.mark_sent(p_accepted, v_batch.account, 'accepted', p_batch);
  update sendledger.batches
  set recorded = true, (witness_receipt, witness_message_id) = (select key::uuid, value from jsonb_each_text(p_accepted) limit 1)
  where id = p_batch;
  -- News from a batch whose lease has ended is too old to judge the account by.
  v_paused := v_batch.lease_until > clock_timestamp()
    and sendledger.judge_account(v_batch, p_accepted <> '{}', p_others, p_failed_calls, p_backoff);

  for v_other in select * from jsonb_to_recordset(p_others) as other (id uuid, outcome text, reason text, code text) loop
    if exists (select from sendledger.queue where id = v_other.id and batch_id = p_batch) then
      perform sendledger.transition(v_other.id, v_other.outcome, p_backoff, v_other.reason, null, v_other.code, v_paused);
    end if;
  end loop;
end $$;
