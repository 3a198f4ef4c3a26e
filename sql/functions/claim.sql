-- Step one of sending: lease a batch.
-- planner.sql says why joins here and elsewhere are written as `lateral (… limit 1)`.

-- Raises unless the database belongs to this environment. Says whether an operator has paused all sending.
create or replace function sendledger.check_environment(p_environment text) returns boolean language plpgsql as $$
declare
  v_installation sendledger.installation;
begin
  select * into v_installation from sendledger.installation where only_row;
  if v_installation.environment is distinct from p_environment then
    perform sendledger.refuse('SL010',
      format('this database is stamped %s, but SENDLEDGER_ENV is %s', v_installation.environment, p_environment),
      'Use that environment''s own database. For a restored copy, run: sendledger restamp');
  end if;
  return v_installation.paused;
end $$;

-- All that is needed to render these receipts.
create or replace function sendledger.describe(p_ids uuid[]) returns json language plpgsql stable as $$
begin
  return (select coalesce(json_agg(described), '[]') from (
    select m.id, m.kind, m.recipient, e.tenant, e.version_id, e.data, e.locale, e.request_id,
      case when m.via_group or m.kind = 'group'
        or num_nonnulls(e.brand_id, e.attachments, m.intent_id, m.follows_receipt) > 0
      then json_build_object(
        'via_group', m.via_group,
        'attachments', e.attachments,
        'resume', case when m.kind = 'group' then (select resume from sendledger.queue where id = m.id) end,
        'brand', (select to_json(b) from sendledger.brands b where id = e.brand_id),
        'intent', case when m.intent_id is not null then sendledger.describe_intent(m.intent_id) end,
        'thread', (
          select json_build_object(
            'receipt', id, 'provider', split_part(account, '/', 1), 'provider_message_id', provider_message_id)
          from sendledger.messages where id = m.follows_receipt and provider_message_id is not null))
      else '{}' end as extras
    from unnest(p_ids) wanted (id),
      lateral (select * from sendledger.messages where id = wanted.id limit 1) m,
      lateral (select * from sendledger.events where id = m.event_id limit 1) e
  ) described);
end $$;

-- How long this many messages take under a rate limit. A little longer than it demands: no call leaves quite on time.
create or replace function sendledger.slots(p_messages integer, p_rate float8) returns interval language sql immutable as $$
  select make_interval(secs => p_messages / (p_rate * 0.94))
$$;

create or replace function sendledger.lease(
  p_batch bigint, p_ids uuid[], p_account text, p_purpose text, p_rate float8, p_lease float8, p_turns text[],
  p_now timestamptz
) returns json language plpgsql as $$
declare
  v_until timestamptz := p_now + make_interval(secs => p_lease);
begin
  if p_rate is not null then
    update sendledger.accounts set next_claim_at = greatest(next_claim_at, p_now) + sendledger.slots(cardinality(p_ids), p_rate)
    where name = p_account;
  end if;
  insert into sendledger.batches (id, account, purpose, size, lease_until)
  values (p_batch, p_account, p_purpose, cardinality(p_ids), v_until);
  update sendledger.queue set stage = 'leased', batch_id = p_batch, due_at = v_until where id = any(p_ids);
  return json_build_object(
    'batch', p_batch, 'account', p_account, 'rate', p_rate, 'turns', p_turns, 'receipts', sendledger.describe(p_ids));
end $$;

-- Claims are paced, but batches take unequal times to prepare and would bunch. So each books its calls at the last
-- moment too. Answers with the seconds until they may leave.
create or replace function sendledger.book_calls(p_account text, p_messages integer, p_rate float8) returns float8
language sql security definer set search_path = pg_catalog, pg_temp as $$
  -- Waiting for the disk would make the calls late, and a booking is worthless after a crash.
  select set_config('synchronous_commit', 'off', true);
  update sendledger.accounts set next_call_at = greatest(next_call_at, clock_timestamp()) + sendledger.slots(p_messages, p_rate)
  where name = p_account
  returning date_part('epoch', next_call_at - sendledger.slots(p_messages, p_rate) - clock_timestamp());
$$;

create or replace function sendledger.doubts_to_replay(p_account text, p_size integer, p_before timestamptz)
returns uuid[] language sql as $$
  select array(
    select q.id from sendledger.queue q
    where q.stage = 'leased' and q.due_at <= p_before
      and (select account from sendledger.batches where id = q.attempted_in) = p_account
    order by q.due_at limit p_size for no key update skip locked)
$$;

-- Leases one batch for the first of the offered accounts that can take one. Each offer is {account, channel, size,
-- rate}; on each channel only the first account that is not paused sends, which is all there is to failover.
-- With `p_replay_before` it leases unanswered attempts instead, to be replayed where they were first sent.
-- With no batch to give, `wait` is the seconds until there may be one, or null if nothing is due.
create or replace function sendledger.claim(
  p_environment text, p_offers jsonb, p_lease float8, p_turns text[] default '{}', p_replay_before timestamptz default null
) returns json language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  c_booking_ahead constant interval := '200 milliseconds';
  v_now timestamptz := clock_timestamp();
  v_offer record;
  v_account sendledger.accounts;
  v_served text[] := '{}';
  v_free_at timestamptz;
  v_wait float8;
  v_throttled boolean := false;
  v_batch bigint;
  v_ids uuid[];
  v_turns text[] := p_turns;
begin
  if sendledger.check_environment(p_environment) then return '{}'; end if;
  perform sendledger.wake_due(v_now);
  for v_offer in
    select * from jsonb_to_recordset(p_offers) as offer (account text, channel text, size integer, rate float8)
  loop
    select * into v_account from sendledger.accounts where name = v_offer.account;
    if not found then
      perform sendledger.add_account(v_offer.account);
      select * into v_account from sendledger.accounts where name = v_offer.account;
    end if;
    continue when v_account.paused_by_operator;

    if v_account.probe_due_at <= v_now and v_account.throttled_until <= v_now and v_offer.size > 0
      and p_replay_before is null then
      v_ids := sendledger.add_probe(v_account.name, v_now);
      if v_ids <> '{}' then
        return sendledger.lease(
          nextval('sendledger.batch_ids'), v_ids, v_account.name, 'probe', v_offer.rate, p_lease, v_turns, v_now);
      end if;
    end if;

    continue when v_account.paused_at is not null or v_offer.channel = any(v_served);
    v_served := v_served || v_offer.channel;
    continue when v_offer.size = 0 or p_replay_before is null and not exists (
      select from sendledger.queue where stage = 'ready' and channel = v_offer.channel);

    if v_offer.rate is not null then
      select * into v_account from sendledger.accounts where name = v_offer.account for no key update;
      v_now := clock_timestamp();
    end if;
    v_free_at := greatest(
      v_account.throttled_until, case when v_offer.rate is not null then v_account.next_claim_at - c_booking_ahead end);
    if v_free_at > v_now then
      v_wait := least(v_wait, date_part('epoch', v_free_at - v_now));
      v_throttled := v_throttled or v_account.throttled_until > v_now;
      continue;
    end if;

    v_batch := nextval('sendledger.batch_ids');
    if p_replay_before is not null then
      v_ids := sendledger.doubts_to_replay(v_account.name, v_offer.size, p_replay_before);
    else
      select turns, ids into v_turns, v_ids from sendledger.pick(v_offer.channel, v_offer.size, v_batch, v_turns);
      if v_ids <> '{}' then
        v_ids := sendledger.in_order(v_ids, v_now);
        v_wait := 0;
      end if;
    end if;
    if v_ids <> '{}' then
      return sendledger.lease(v_batch, v_ids, v_account.name,
        case when p_replay_before is null then 'send' else 'replay' end, v_offer.rate, p_lease, v_turns, v_now);
    end if;
  end loop;
  return json_build_object('wait', v_wait, 'throttled', v_throttled, 'turns', v_turns);
end $$;
