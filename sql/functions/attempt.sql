-- Step two of sending: the last checks, and the attempt committed before the provider is called.

-- What stands in the way of sending this receipt to this address now. `reason` is null if nothing does.
create or replace function sendledger.obstacle(p_id uuid, p_fingerprint uuid, p_now timestamptz)
returns table (reason text, kind text, intent_id uuid, was_lifted boolean) language sql stable as $$
  select case
      when m.recipient is null and m.kind <> 'nobody' or e.data is null then 'erased'
      when e.cancelled_at is not null then 'cancelled_by_app'
      when e.expires_at <= p_now then 'expired'
      when m.kind = 'probe' then null
      -- Someone who once complained may still ask for a link.
      when s.lifted_at is null and (s.reason <> 'complained' or s.reason = 'complained' and m.intent_id is null)
        then 'suppressed_' || s.reason
      when e.topic is not null and exists (
        select from sendledger.opt_outs o where o.person = m.person and o.tenant = e.tenant and o.topic = e.topic offset 0)
        then 'unsubscribed'
      when m.kind = 'typed' and m.intent_id is null and p_fingerprint is not null and not exists (
        select from sendledger.confirmed_addresses c where c.fingerprint = p_fingerprint and c.tenant = e.tenant offset 0)
        then 'unconfirmed'
    end,
    m.kind, m.intent_id, s.lifted_at is not null and s.let_through is null
  from (select * from sendledger.messages where id = p_id limit 1) m
  cross join lateral (select * from sendledger.events where id = m.event_id limit 1) e
  left join (select * from sendledger.suppressions where fingerprint = p_fingerprint limit 1) s on true
$$;

-- Ends a locked receipt that met an obstacle. If an earlier attempt is in doubt, it can now never be settled.
create or replace function sendledger.give_way(p_id uuid, p_reason text) returns void language plpgsql as $$
begin
  if exists (select from sendledger.queue where id = p_id and attempted_in is not null) then
    perform sendledger.finish(array[p_id], 'failed', 'may_have_arrived', p_code => p_reason);
  else
    perform sendledger.finish(array[p_id], case
      when p_reason like 'suppressed%' or p_reason in ('unsubscribed', 'unconfirmed', 'not_production') then 'suppressed'
      when p_reason = 'expired' then 'expired'
      when p_reason in ('address_changed', 'secret_changed') then 'failed'
      else 'cancelled' end, p_reason);
  end if;
end $$;

-- Locks those of these receipts that the batch still holds. Another sender's claim that raced with this one keeps a
-- lock for a moment, which is worth waiting for. The app's cancelling transaction may last, so in the end its rows are
-- left out: if it rolls back, their lease runs out.
create or replace function sendledger.lock_claimed(p_batch bigint, p_ids uuid[]) returns uuid[] language plpgsql as $$
declare
  v_locked uuid[];
begin
  for look in 1..50 loop
    v_locked := array(select id from sendledger.queue where id = any(p_ids) and batch_id = p_batch for no key update skip locked);
    exit when cardinality(v_locked) = cardinality(p_ids);
    exit when cardinality(v_locked) = (select count(*) from sendledger.queue where id = any(p_ids) and batch_id = p_batch);
    perform pg_sleep(0.01);
  end loop;
  return v_locked;
end $$;

-- Takes {receipt id: what the sender made of it}: {address, content_hash, request_hash, token_hash, locale} for a
-- rendered message, or {outcome, reason, detail} for one that could not be. Answers with the receipts that may go.
-- Calling it again for the same batch gives the same answer.
create or replace function sendledger.commit_attempts(p_batch bigint, p_prepared jsonb, p_redirected boolean, p_backoff float8)
returns uuid[] language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_salt bytea := sendledger.salt();
  v_ids uuid[] := array(select jsonb_object_keys(p_prepared)::uuid);
  v_batch sendledger.batches;
  v_now timestamptz;
  v_halted boolean;
  v_cleared uuid[];
  v_fingerprints uuid[];
  v_looked_up boolean[];
  v_others jsonb;
  v_other record;
  v_reason text;
begin
  -- A call whose attempt is lost in a crash would be made again with nothing settled.
  if current_setting('synchronous_commit') = 'off' then perform set_config('synchronous_commit', 'on', true); end if;
  select * into v_batch from sendledger.batches where id = p_batch for no key update;
  if v_batch.attempted_at is not null then
    return array(select receipt_id from sendledger.attempts where receipt_id = any(v_ids) and batch_id = p_batch);
  end if;
  v_ids := sendledger.lock_claimed(p_batch, v_ids);
  v_now := clock_timestamp();
  if v_batch.lease_until <= v_now then return '{}'; end if;
  select a.throttled_until > v_now or a.paused_by_operator or a.paused_at is not null and v_batch.purpose <> 'probe'
  into v_halted from sendledger.accounts a where a.name = v_batch.account;

  select coalesce(array_agg(id) filter (where plain), '{}'), array_agg(fingerprint) filter (where plain),
    array_agg(kind = 'member') filter (where plain), jsonb_agg(checked) filter (where not plain)
  into v_cleared, v_fingerprints, v_looked_up, v_others
  from (
    select q.id, q.attempted_in, f.fingerprint, o.*,
      o.reason is null and o.intent_id is null and not o.was_lifted and q.attempted_in is null and not v_halted
        and f.prepared ? 'content_hash' and not (o.kind = 'chat' and p_redirected) as plain
    from (select id, attempted_in from sendledger.queue where id = any(v_ids)) q,
      lateral (
        select prepared, sendledger.fingerprint(v_salt, address) as fingerprint
        from (select p_prepared -> q.id::text as prepared, p_prepared -> q.id::text ->> 'address' as address offset 0) p
        offset 0) f,
      lateral (select * from sendledger.obstacle(q.id, f.fingerprint, v_now) limit 1) o
    offset 0
  ) checked;

  for v_other in
    select *, p_prepared -> id::text as prepared from jsonb_to_recordset(v_others)
      as other (id uuid, attempted_in bigint, fingerprint uuid, reason text, kind text, intent_id uuid, was_lifted boolean)
  loop
    v_reason := v_other.reason;
    if v_reason is null and v_other.kind = 'chat' and p_redirected then
      v_reason := 'not_production';
    elsif v_reason is null and (v_halted or not v_other.prepared ? 'content_hash') then
      perform sendledger.transition(v_other.id, coalesce(v_other.prepared->>'outcome', 'unstarted'), p_backoff,
        v_other.prepared->>'reason', v_other.prepared->>'detail');
      continue;
    elsif v_reason is null and v_other.attempted_in is not null and not exists (
      select from sendledger.attempts where receipt_id = v_other.id and batch_id = v_other.attempted_in
        and request_hash = (v_other.prepared->>'request_hash')::uuid) then
      v_reason := 'request_changed';
    elsif v_reason is null and v_other.intent_id is not null then
      v_reason := sendledger.admit_intent(v_other.intent_id, v_other.fingerprint, v_other.prepared->>'token_hash');
    end if;
    if v_reason is not null then
      perform sendledger.give_way(v_other.id, v_reason);
      continue;
    end if;
    if v_other.was_lifted then
      update sendledger.suppressions set let_through = v_other.id where fingerprint = v_other.fingerprint and let_through is null;
    end if;
    v_cleared := v_cleared || v_other.id;
    v_fingerprints := array_append(v_fingerprints, v_other.fingerprint);
    v_looked_up := array_append(v_looked_up, v_other.kind = 'member');
  end loop;

  insert into sendledger.attempts (receipt_id, batch_id, at, fingerprint, content_hash, request_hash, looked_up,
    redirected, account, locale)
  select c.id, p_batch, v_now, c.fingerprint, (p.prepared->>'content_hash')::uuid, (p.prepared->>'request_hash')::uuid,
    c.looked_up, p_redirected, v_batch.account, p.prepared->>'locale'
  from unnest(v_cleared, v_fingerprints, v_looked_up) as c (id, fingerprint, looked_up),
    lateral (select p_prepared -> c.id::text as prepared offset 0) p;
  update sendledger.queue set attempted_in = p_batch where id = any(v_cleared) and attempted_in is null;
  update sendledger.batches set attempted_at = v_now where id = p_batch;
  return v_cleared;
end $$;

-- Adds one page of a group's members. The group's own row stands in for them until the last page.
create or replace function sendledger.expand_group(p_batch bigint, p_id uuid, p_members text[], p_resume text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_now timestamptz := clock_timestamp();
  v_queued sendledger.queue;
  v_event sendledger.events;
  v_reason text;
begin
  if sendledger.lock_claimed(p_batch, array[p_id]) = '{}' then return; end if;
  select * into v_queued from sendledger.queue where id = p_id;
  select reason into v_reason from sendledger.obstacle(p_id, null, v_now);
  if v_reason is not null then
    perform sendledger.give_way(p_id, v_reason);
    return;
  end if;
  select * into v_event from sendledger.events where id = (select event_id from sendledger.messages where id = p_id);
  -- A group of more than one page would hold up its tenant's ordinary mail.
  if v_event.priority = 1 and coalesce(p_resume, v_queued.resume) is not null then v_event.priority := 2; end if;
  perform sendledger.add_receipts(
    v_event, array(select 'member:' || member from unnest(p_members) member where member is not null),
    true, sendledger.salt(), v_now);

  if p_resume is not null then
    update sendledger.queue set stage = 'ready', batch_id = null, due_at = v_now, resume = p_resume where id = p_id;
  elsif p_members = '{}' and v_queued.resume is null then
    perform sendledger.finish(array[p_id], 'failed', 'empty_group');
  else
    perform sendledger.dequeue(array[p_id]);
    delete from sendledger.messages where id = p_id;
    insert into sendledger.entries (kind, event_id, receipt_id) values ('group_expanded', v_event.id, p_id);
  end if;
end $$;
