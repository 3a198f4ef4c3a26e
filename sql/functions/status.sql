-- How sending is doing as a whole.

-- What could be holding mail back: pauses, providers in trouble, and passes that are not running.
create or replace function sendledger.sending_status() returns json language sql stable as $$
  select json_build_object(
    'now', statement_timestamp(), 'environment', environment, 'paused', paused,
    'paused_tenants', array(select tenant from sendledger.paused_tenants order by 1),
    'accounts', (
      select coalesce(json_agg(a order by a.name), '[]') from (
        select name, paused_by_operator, paused_at, pause_reason, probe_due_at,
          case when throttled_until > statement_timestamp() then throttled_until end as throttled_until
        from sendledger.accounts a
        -- A provider that was paused before its first pass has a row of its own, until one of its streams has.
        where not exists (select from sendledger.accounts where starts_with(name, a.name || '/'))) a),
    'last_sender_pass', (select max(seen_at) from sendledger.heartbeats where kind = 'sender'),
    'last_reconcile_pass', (select max(seen_at) from sendledger.heartbeats where kind = 'reconcile'))
  from sendledger.installation where only_row
$$;

-- Each count stops at `counted_up_to`, so that it is quick when it is most needed.
create or replace function sendledger.status() returns json
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  c_most constant integer := 100000;
  v_now timestamptz := clock_timestamp();
begin
  return json_build_object(
    'counted_up_to', c_most,
    'due', (select count(*) from (
      select from sendledger.queue where stage = 'ready'
      union all
      select from sendledger.queue where stage = 'waiting' and priority in (0, 1, 2) and due_at <= v_now limit c_most) q),
    'later', (select count(*) from (
      select from sendledger.queue where stage = 'waiting' and priority in (0, 1, 2) and due_at > v_now limit c_most) q),
    'in_flight', (select count(*) from (select from sendledger.queue where stage = 'leased' limit c_most) q),
    'health', sendledger.health(),
    'sending', sendledger.sending_status());
end $$;

-- The lowest id that could have been made at this time.
create or replace function sendledger.first_id_at(p_at timestamptz) returns uuid language sql stable as $$
  select rpad(lpad(to_hex(floor(date_part('epoch', p_at) * 1000)::bigint), 12, '0'), 32, '0')::uuid
$$;

-- What became of the receipts queued in each of the latest `p_slots` spans of time. Only the newest `p_most` are
-- counted; if there were more, `counted_from` says when the oldest of those was queued.
create or replace function sendledger.outcomes_over_time(p_span interval, p_slots integer, p_most integer default 100000)
returns json language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_start timestamptz := date_bin(p_span, statement_timestamp(), '2000-01-01Z') - (p_slots - 1) * p_span;
  v_edges uuid[] := array(select sendledger.first_id_at(v_start + n * p_span) from generate_series(0, p_slots - 1) n);
  v_oldest uuid := (select id from sendledger.messages where id >= v_edges[1] order by id desc offset p_most limit 1);
begin
  return json_build_object(
    'start', v_start,
    'counted_from', (
      select created_at from sendledger.events where id = (select event_id from sendledger.messages where id = v_oldest)),
    'counts', (
      select coalesce(json_agg(counted), '[]') from (
        select width_bucket(id, v_edges) - 1 as slot, final_state as state, delivery, count(*)
        from sendledger.messages where id > coalesce(v_oldest, v_edges[1]) and kind <> 'probe' group by 1, 2, 3) counted));
end $$;
