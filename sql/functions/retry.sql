-- Putting mail that ended unsent back in the queue.

-- `retried` if this receipt may be retried, or else why not. Null unless it ended unsent.
create or replace function sendledger.retry_verdict(
  p_message sendledger.messages, p_event sendledger.events, p_may_have_arrived boolean
) returns text language plpgsql stable as $$
begin
  if coalesce(p_message.final_state, 'sent') = 'sent' then return null; end if;
  if p_message.intent_id is not null then
    if not exists (select from sendledger.intent_links where id = p_message.intent_id and ended is null) then
      return 'link_ended';
    end if;
  end if;
  return case
    when p_message.kind in ('probe', 'nobody') then 'nobody'
    when p_message.recipient is null or p_event.blanked_at is not null then 'blanked'
    -- The app has withdrawn it, and its key may by now belong to another event.
    when p_event.cancelled_at is not null then 'withdrawn'
    when p_message.reason in ('replaced', 'restamped') then p_message.reason
    when p_message.reason = 'may_have_arrived' and not p_may_have_arrived then 'may_have_arrived'
    else 'retried'
  end;
end $$;

-- Requeues these locked receipts. An event that has expired gets its lifetime again, up to three days.
create or replace function sendledger.requeue(p_ids uuid[], p_author text) returns void language plpgsql as $$
declare
  v_now timestamptz := clock_timestamp();
  v_expired uuid[] := array(
    select id from sendledger.events
    where id = any(array(select event_id from sendledger.messages where id = any(p_ids))) and expires_at <= v_now);
begin
  -- The new lifetime is not for others of the event whose expiry nothing has noticed yet.
  perform sendledger.stop(array(
    select m.id from sendledger.messages m where m.event_id = any(v_expired) and m.final_state is null), 'expired', 'expired');
  update sendledger.events set expires_at = v_now + least(expires_at - send_at, '72 hours') where id = any(v_expired);
  update sendledger.messages set final_state = null, finished_at = null, reason = null, detail = null where id = any(p_ids);
  -- The rows that add_receipts made. Keep the two alike.
  insert into sendledger.queue (id, due_at, expires_at, priority, batch_cap, ordered, stage, channel, tenant)
  select m.id, greatest(e.send_at, v_now), e.expires_at, e.priority,
    case when m.kind = 'group' then 1 else e.batch_cap end,
    m.kind <> 'group' and (e.follows is not null or e.collapse_hash is not null),
    case when e.send_at > v_now then 'waiting' else 'ready' end,
    case when m.kind = 'chat' then 'chat' else 'email' end, e.tenant
  from sendledger.messages m, lateral (select * from sendledger.events where id = m.event_id limit 1) e
  where m.id = any(p_ids);
  insert into sendledger.entries (receipt_id, kind, author) select unnest(p_ids), 'retried', p_author;
end $$;

-- Retries one page of the unsent receipts that match every filter given, and counts them by verdict.
-- `resume_after` is null on the last page.
create or replace function sendledger.retry(
  author text, query text default null, tenant text default null, template text default null, state text default null,
  reason text default null, since timestamptz default null, may_have_arrived boolean default false,
  dry_run boolean default false, after uuid default null, page_size integer default 2000
) returns json language plpgsql security definer set search_path = pg_catalog, pg_temp
set plan_cache_mode = force_custom_plan as $$
#variable_conflict use_variable
declare
  v_among uuid[];
  v_ids uuid[];
  v_retried uuid[];
  v_verdicts json;
begin
  if concat(query, tenant, template, state, reason, since) !~ '\S' then
    perform sendledger.refuse('SL040', 'retry needs a filter',
      'Name the mail, or give --reason, --state, --template, --tenant or --since.');
  end if;
  if query is not null then v_among := (sendledger.find_receipts(query, tenant, null)).ids; end if;
  v_ids := array(
    select m.id from sendledger.messages m, lateral (select * from sendledger.events where id = m.event_id limit 1) e
    where (v_among is null or m.id = any(v_among)) and (after is null or m.id > after)
      and m.final_state <> 'sent' and m.kind <> 'probe'
      and (state is null or m.final_state = state) and (reason is null or m.reason = reason)
      and (since is null or m.finished_at >= since)
      and (tenant is null or e.tenant = tenant) and (template is null or e.template = template)
    order by m.id limit page_size);
  if not dry_run then
    -- Cancelling, erasure and retention lock the event too, and late proof of acceptance locks the message.
    perform from sendledger.events where id = any(array(select event_id from sendledger.messages where id = any(v_ids)))
    order by id for no key update;
    perform from sendledger.messages where id = any(v_ids) order by id for no key update;
  end if;
  with judged as (
    select m.id, sendledger.retry_verdict(m, e, may_have_arrived) as verdict
    from sendledger.messages m, lateral (select * from sendledger.events where id = m.event_id limit 1) e
    where m.id = any(v_ids)
  )
  select array(select id from judged where verdict = 'retried'),
    (select json_object_agg(verdict, count) from (select verdict, count(*) from judged where verdict is not null group by 1) c)
  into v_retried, v_verdicts;
  if not dry_run then perform sendledger.requeue(v_retried, author); end if;
  return json_build_object('verdicts', coalesce(v_verdicts, '{}'), 'resume_after', v_ids[page_size]);
end $$;
