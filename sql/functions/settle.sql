-- Finding out what became of attempts that got no answer.

-- Ends the doubts that their provider can no longer settle. Takes {provider: seconds for which it can}.
create or replace function sendledger.give_up_doubts(p_windows jsonb, p_longest float8) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_now timestamptz := clock_timestamp();
  v_ids uuid[] := array(
    select q.id from sendledger.queue q, lateral (select * from sendledger.batches where id = q.attempted_in limit 1) b
    where q.stage = 'leased' and q.due_at <= v_now
      and b.attempted_at
        + make_interval(secs => coalesce((p_windows ->> split_part(b.account, '/', 1))::float8, p_longest)) <= v_now
    limit 10000 for update of q skip locked);
begin
  perform sendledger.finish(v_ids, 'failed', 'may_have_arrived');
  return cardinality(v_ids);
end $$;

-- Hands out one provider's doubts that were due for a look by `p_before`, by batch, and puts off their next look.
-- A witness counts if its attempt began more than `p_grace` seconds after the doubted lease ended.
create or replace function sendledger.take_doubts(
  p_provider text, p_before timestamptz, p_gap float8, p_grace float8, p_limit integer
) returns table (batch bigint, stream text, receipts uuid[], witnesses json, witness_was_heard boolean, looked_at timestamptz)
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_now timestamptz := clock_timestamp();
  v_ids uuid[] := array(
    select q.id from sendledger.queue q
    where q.stage = 'leased' and q.due_at <= p_before
      and (select split_part(account, '/', 1) from sendledger.batches where id = q.attempted_in and purpose = 'send') = p_provider
    order by q.due_at limit p_limit for no key update skip locked);
begin
  update sendledger.queue set due_at = v_now + make_interval(secs => p_gap) where id = any(v_ids);
  return query
  select b.id, substr(b.account, length(p_provider) + 2), doubted.ids,
    -- The earliest has had the longest to appear. The latest covers for an earliest that never does.
    (select coalesce(json_object_agg(w.witness_receipt, w.witness_message_id), '{}') from (
      (select * from sendledger.batches where account = b.account and witness_receipt is not null and attempted_at > b.after
       order by attempted_at limit 1)
      union all
      (select * from sendledger.batches where account = b.account and witness_receipt is not null and attempted_at > b.after
       order by attempted_at desc limit 1)) w),
    (select a.heard_until > b.after from sendledger.accounts a where a.name = b.account), v_now
  from (select attempted_in, array_agg(id) as ids from sendledger.queue where id = any(v_ids) group by 1) doubted,
    lateral (
      select id, account, lease_until + make_interval(secs => p_grace) as after
      from sendledger.batches where id = doubted.attempted_in limit 1) b;
end $$;

-- Asks for a probe, unless one would be too early to count or a recent witness may still be on its way.
create or replace function sendledger.want_witness(p_batch bigint, p_gap float8, p_grace float8) returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
  update sendledger.accounts a set probe_due_at = clock_timestamp()
  from (select account, lease_until + make_interval(secs => p_grace) as after from sendledger.batches where id = p_batch) b
  where a.name = b.account and a.probe_due_at is null and b.after < clock_timestamp() and not exists (
    select from sendledger.batches w
    where w.account = b.account and w.witness_receipt is not null
      and w.attempted_at > greatest(b.after, now() - make_interval(secs => 10 * p_gap)))
$$;

-- Takes {receipt id: [the provider's ids]} from a search. The queue rows must be locked.
create or replace function sendledger.mark_found(p_found jsonb, p_account text, p_batch bigint) returns void
language plpgsql as $$
begin
  perform sendledger.mark_sent(
    (select coalesce(jsonb_object_agg(key, value -> 0), '{}') from jsonb_each(p_found)), p_account, 'found', p_batch);
  perform sendledger.note_duplicate(key::uuid, copy) from jsonb_each(p_found), jsonb_array_elements_text(value - 0) copy;
end $$;

-- Records one look at a batch's doubts: {receipt id: [the provider's ids]} for those found, and those missed
-- while a witness was visible. The second miss, a gap after the first, settles an attempt as absent.
create or replace function sendledger.settle(
  p_batch bigint, p_found jsonb, p_missed uuid[], p_looked_at timestamptz, p_gap float8, p_backoff float8
) returns integer language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_gap interval := make_interval(secs => p_gap);
  v_batch sendledger.batches;
  v_in_outage boolean;
  v_absent uuid[];
  v_now timestamptz;
begin
  select * into v_batch from sendledger.batches where id = p_batch;
  select outage @> v_batch.attempted_at into v_in_outage from sendledger.accounts where name = v_batch.account;
  perform from sendledger.queue where id = any(p_missed || array(select jsonb_object_keys(p_found)::uuid))
  order by id for update;
  v_now := clock_timestamp();

  perform sendledger.mark_found(p_found, v_batch.account, p_batch);

  v_absent := array(
    select id from sendledger.queue where id = any(p_missed) and attempted_in = p_batch and missed_at + v_gap <= p_looked_at);
  perform sendledger.transition(id, 'absent', p_backoff, p_in_outage => v_in_outage) from unnest(v_absent) id;
  with missed as (
    update sendledger.queue set missed_at = v_now, due_at = v_now + v_gap
    where id = any(p_missed) and attempted_in = p_batch and missed_at is null
    returning id
  )
  insert into sendledger.entries (receipt_id, batch_id, kind) select id, p_batch, 'missed' from missed;
  return cardinality(v_absent);
end $$;
