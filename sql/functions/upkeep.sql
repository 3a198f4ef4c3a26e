-- What passes do besides sending and settling. Every step is bounded and skips what someone else has locked.

-- Says that a pass is alive, and answers whether a newer one has taken over its lingering.
create or replace function sendledger.heartbeat(
  p_environment text, p_kind text, p_slot integer default 0, p_lingering_pass uuid default null, p_take_over boolean default false
) returns boolean language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_holder uuid;
begin
  perform sendledger.check_environment(p_environment);
  insert into sendledger.heartbeats as h values (p_kind, p_slot, p_lingering_pass, clock_timestamp())
  on conflict (kind, slot) do update
  set seen_at = excluded.seen_at,
    lingering_pass = case when p_take_over then excluded.lingering_pass else h.lingering_pass end
  returning lingering_pass into v_holder;
  return coalesce(v_holder <> p_lingering_pass, false);
end $$;

-- Frees claims that ran out with nothing in doubt. Answers with the database's time.
create or replace function sendledger.tidy(p_backoff float8) returns timestamptz
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_now timestamptz := clock_timestamp();
  v_ids uuid[] := array(
    select q.id from sendledger.queue q
    where q.stage = 'leased' and q.due_at <= v_now
      and (q.attempted_in is null or (select purpose from sendledger.batches where id = q.batch_id) = 'probe')
    limit 10000 for update skip locked);
begin
  perform sendledger.transition(id, 'claim_expired', p_backoff) from unnest(v_ids) id;
  return v_now;
end $$;

create or replace function sendledger.wipe_sensitive_fields() returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_now timestamptz := clock_timestamp();
  v_ids uuid[] := array(
    select e.id from sendledger.events e
    where e.holds_sensitive and least(e.send_at, e.cancelled_at) <= v_now
      and not exists (select from sendledger.messages m where m.event_id = e.id and m.final_state is null offset 0)
    limit 10000 for no key update skip locked);
begin
  update sendledger.events e
  set holds_sensitive = false, blanked_at = v_now, data = e.data - array(
    select jsonb_array_elements_text(source->'sensitive') from sendledger.template_versions where id = e.version_id)
  where id = any(v_ids);
  return cardinality(v_ids);
end $$;

-- Ends mail that expired while nothing could claim it: behind a backlog or a pause, or with no sender running.
create or replace function sendledger.expire_overdue() returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_now timestamptz := clock_timestamp();
  v_ids uuid[] := array(
    select id from sendledger.queue where stage = 'ready' and expires_at <= v_now limit 10000 for update skip locked)
  || array(
    select id from sendledger.queue where stage = 'waiting' and priority in (0, 1, 2) and due_at <= v_now and expires_at <= v_now
    limit 10000 for update skip locked);
begin
  perform sendledger.finish(v_ids, 'expired', 'expired');
  return cardinality(v_ids);
end $$;

-- What alarms watch. Counts cover the last five minutes of the ledger, so they miss nothing whoever wrote it.
create or replace function sendledger.health() returns json
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_now timestamptz := clock_timestamp();
begin
  return (select to_json(health) from (
    select
      coalesce(date_part('epoch', v_now - least(
        (select min(due_at) from sendledger.queue q where stage = 'ready'
          and q.tenant <> all(array(select tenant from sendledger.paused_tenants))),
        (select min(first.due_at) from generate_series(0, 2) level, lateral (
          select due_at from sendledger.queue where stage = 'waiting' and priority = level and due_at <= v_now
          order by due_at limit 1) first))), 0) as oldest_due_seconds,
      doubts.*,
      (select count(*) from sendledger.accounts where paused_at is not null) as paused_providers,
      recent.*
    from (
      select count(*) as unsettled, coalesce(date_part('epoch', v_now - min(b.lease_until)), 0) as oldest_unsettled_seconds
      from sendledger.queue q, lateral (select * from sendledger.batches where id = q.attempted_in limit 1) b
      where q.stage = 'leased' and b.lease_until <= v_now
    ) doubts, (
      select count(*) filter (where kind = 'failed' and reason = 'may_have_arrived') as may_have_arrived,
        count(*) filter (where kind = 'expired') as expired_unsent,
        count(*) filter (where kind = 'failed' and reason = 'out_of_tries') as out_of_tries,
        count(*) filter (where kind = 'unsendable'
          and reason not in ('bad_address', 'no_such_member', 'no_address', 'no_recipient')) as render_failures,
        count(*) filter (where kind = 'held') as held,
        count(*) filter (where kind = 'unavailable') as unavailable,
        count(*) filter (where kind = 'key_conflict') as key_conflicts,
        count(*) filter (where kind = 'duplicate') as duplicates,
        count(*) filter (where kind = 'bounced') as bounced,
        count(*) filter (where kind = 'complained') as complained
      from sendledger.entries where kind not in ('accepted', 'sent', 'delivered') and at > v_now - interval '5 minutes'
    ) recent
  ) health);
end $$;
