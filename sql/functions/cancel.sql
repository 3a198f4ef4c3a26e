-- Stopping mail that has not left.

-- Ends those of these receipts that are unfinished and not in doubt, and says how many that was.
create or replace function sendledger.stop(p_ids uuid[], p_state text, p_reason text) returns integer
language plpgsql as $$
declare
  v_ids uuid[] := array(
    select id from sendledger.queue where id = any(p_ids) and attempted_in is null order by id for update);
begin
  perform sendledger.finish(v_ids, p_state, p_reason);
  return cardinality(v_ids);
end $$;

create or replace function sendledger.cancel(key text, tenant text default '', template text default null)
returns table (stopped integer, too_late integer)
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_key_hash uuid := sendledger.hash(sendledger.salt(), key);
  v_event uuid;
  v_ids uuid[];
  v_count integer;
begin
  if key is null or tenant is null then
    perform sendledger.refuse('SL002', 'key and tenant must not be null', 'Pass what you passed to enqueue.');
  end if;
  stopped := 0;
  too_late := 0;
  for v_event in
    select e.id from sendledger.events e
    where e.key_hash = v_key_hash and e.tenant = cancel.tenant collate "C" and e.key_freed_at = 'infinity'
      and (cancel.template is null or e.template = cancel.template collate "C")
    order by e.id for update
  loop
    -- A group that was being expanded meanwhile has added receipts, so look again until none is new.
    v_ids := '{}';
    loop
      v_count := cardinality(v_ids);
      v_ids := array(select m.id from sendledger.messages m where m.event_id = v_event);
      exit when cardinality(v_ids) = v_count and not exists (
        select from sendledger.queue where id = any(v_ids) and attempted_in is null);
      stopped := stopped + sendledger.stop(v_ids, 'cancelled', 'cancelled_by_app');
    end loop;
    select count(*) into v_count from sendledger.messages m
    where m.event_id = v_event and (m.final_state is null or m.final_state = 'sent' or m.reason = 'may_have_arrived');
    too_late := too_late + v_count;
    update sendledger.events
    set cancelled_at = coalesce(cancelled_at, clock_timestamp()),
      key_freed_at = case when v_count = 0 then clock_timestamp() else key_freed_at end
    where id = v_event;
  end loop;
  return next;
end $$;
