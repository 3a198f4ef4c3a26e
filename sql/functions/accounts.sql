-- A provider account's health: throttling, pausing on an outage, and the probes that test it.

-- A new stream of a provider that an operator has paused starts out paused too.
create or replace function sendledger.add_account(p_name text) returns void language sql as $$
  insert into sendledger.accounts (name, paused_by_operator)
  select p_name, coalesce(bool_or(paused_by_operator), false)
  from sendledger.accounts where split_part(name, '/', 1) = split_part(p_name, '/', 1)
  on conflict do nothing
$$;

-- A message to the discard address. `p_maker`, probe or drill, begins its key and its recipient.
create or replace function sendledger.queue_probe(
  p_id uuid, p_maker text, p_account text, p_now timestamptz, p_due_at timestamptz, p_stage text
) returns void language plpgsql as $$
declare
  v_event uuid := sendledger.new_id(p_now);
begin
  insert into sendledger.events (id, key, key_hash, tenant, template, version_id, priority, batch_cap, holds_sensitive,
    recipients_hash, created_at, send_at, expires_at, data)
  values (v_event, p_maker || ':' || v_event, v_event, '', 'sendledger.probe', 0, 0, 1, false, 0, p_now, p_now, 'infinity', '{}');
  insert into sendledger.messages (id, event_id, person, kind, recipient, via_group)
  values (p_id, v_event, v_event, 'probe', p_maker || ':' || p_account, false);
  insert into sendledger.queue (id, due_at, expires_at, priority, batch_cap, stage, channel, tenant)
  values (p_id, p_due_at, 'infinity', 0, 1, p_stage, 'email', '');
end $$;

-- Writes the account's probe if one is due and none is live. Answers with its receipt, or with nothing.
create or replace function sendledger.add_probe(p_account text, p_now timestamptz) returns uuid[] language plpgsql as $$
declare
  v_receipt uuid := sendledger.new_id(p_now);
begin
  perform from sendledger.accounts where name = p_account for no key update;
  update sendledger.accounts a set probe_receipt = v_receipt
  where name = p_account and probe_due_at <= p_now and not exists (select from sendledger.queue where id = a.probe_receipt);
  if not found then return '{}'; end if;
  perform sendledger.queue_probe(v_receipt, 'probe', p_account, p_now, p_now, 'leased');
  return array[v_receipt];
end $$;

-- Updates the account from one batch's answers, and says whether it is now paused.
create or replace function sendledger.judge_account(
  p_batch sendledger.batches, p_any_accepted boolean, p_others jsonb, p_failed_calls integer, p_backoff float8
) returns boolean language plpgsql as $$
declare
  c_calls_before_probe constant integer := 2;
  c_calls_before_pause constant integer := 5;
  v_now timestamptz := clock_timestamp();
  v_probe boolean := p_batch.purpose = 'probe';
  v_answered boolean;
  v_trouble text;
  v_retry_after float8;
  v_was sendledger.accounts;
  v_account sendledger.accounts;
begin
  select p_any_accepted or coalesce(bool_or(outcome in ('refused', 'held')), false),
    min(coalesce(reason, outcome)) filter (where outcome = 'account_trouble'),
    max(least(coalesce(retry_after, least(p_backoff, 2)), 86400)) filter (where outcome = 'throttled')
  into v_answered, v_trouble, v_retry_after
  from jsonb_to_recordset(p_others) as other (outcome text, reason text, retry_after float8);

  select * into v_was from sendledger.accounts where name = p_batch.account;
  if not v_probe and p_failed_calls = 0 and v_trouble is null and v_retry_after is null and v_was.failed_calls = 0 then
    return v_was.paused_at is not null;
  end if;
  select * into v_was from sendledger.accounts where name = p_batch.account for no key update;
  v_account := v_was;
  v_account.throttled_until := greatest(v_was.throttled_until, v_now + make_interval(secs => v_retry_after));

  if p_batch.account = 'chat' then
    null;  -- It cannot be probed, so it is never paused.
  elsif v_trouble is not null or v_probe and not v_answered and v_retry_after is null
    and not p_others @> '[{"outcome": "unstarted"}]' then
    v_account.paused_at := coalesce(v_was.paused_at, v_now);
    v_account.pause_reason := coalesce(v_trouble, 'outage');
    v_account.failed_probes := v_was.failed_probes + v_probe::integer;
    v_account.probe_due_at := v_now + sendledger.backoff(p_backoff, v_account.failed_probes, 300);
    if v_probe and not upper_inf(v_was.outage) then
      v_account.outage := tstzrange(least(v_was.failing_since, v_account.paused_at), null);
    end if;
  elsif v_answered and (v_probe or v_was.paused_at is null) then
    v_account.paused_at := null;
    v_account.pause_reason := null;
    v_account.failed_calls := 0;
    v_account.failing_since := null;
    v_account.failed_probes := 0;
    v_account.probe_due_at := case when not v_probe and v_was.failed_calls < c_calls_before_probe then v_was.probe_due_at end;
    if upper_inf(v_was.outage) then v_account.outage := tstzrange(lower(v_was.outage), v_now); end if;
  elsif p_failed_calls > 0 and not v_answered then
    -- A probe is a different message, so it tells an outage from poison even when there is no other mail.
    v_account.failed_calls := v_was.failed_calls + p_failed_calls;
    v_account.failing_since := least(v_was.failing_since, p_batch.attempted_at);
    if v_account.failed_calls >= c_calls_before_probe then
      v_account.probe_due_at := coalesce(v_was.probe_due_at, v_now);
    end if;
    if v_account.failed_calls >= c_calls_before_pause and v_was.paused_at is null then
      v_account.paused_at := v_now;
      v_account.pause_reason := 'outage';
    end if;
  end if;

  update sendledger.accounts
  set (throttled_until, paused_at, pause_reason, failed_calls, failing_since, outage, probe_due_at, failed_probes) = (
    v_account.throttled_until, v_account.paused_at, v_account.pause_reason, v_account.failed_calls,
    v_account.failing_since, v_account.outage, v_account.probe_due_at, v_account.failed_probes)
  where name = p_batch.account;
  if (v_account.paused_at is null) <> (v_was.paused_at is null) then
    insert into sendledger.entries (kind, reason, facts)
    values (case when v_was.paused_at is null then 'provider_paused' else 'provider_resumed' end,
      v_account.pause_reason, jsonb_build_object('account', p_batch.account));
  end if;
  return v_account.paused_at is not null;
end $$;
