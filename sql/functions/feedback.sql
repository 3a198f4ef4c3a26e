-- What providers say of mail after accepting it. Events come late, early, twice and in any order.

-- A receipt's `delivery` is the weightiest thing heard of it. `sent` says nothing of delivery, and has no weight.
create or replace function sendledger.delivery_weight(p_kind text) returns integer language sql immutable as $$
  select coalesce(array_position(array['delayed', 'soft_bounced', 'delivered', 'rejected', 'complained', 'bounced'], p_kind), 0)
$$;

-- The real address behind one of the provider's messages, or null if the mail was redirected or a probe.
-- A member's address can change between attempts, so an attempt known to have made another message comes last.
create or replace function sendledger.mailed_fingerprint(p_id uuid, p_provider text, p_message_id text) returns uuid
language sql stable as $$
  select case when not a.redirected then a.fingerprint end
  from sendledger.attempts a
  where a.receipt_id = p_id and split_part(a.account, '/', 1) = p_provider
  order by coalesce((
    select case when bool_or(n.provider_message_id = p_message_id) then 0 when count(*) > 0 then 2 end
    from sendledger.entries n where n.receipt_id = p_id and n.batch_id = a.batch_id and n.kind in ('accepted', 'found')), 1),
    a.batch_id desc
  limit 1
$$;

-- Takes a list of {provider, receipt, message_id, kind, suppresses, reason}, and counts those that were about our mail.
create or replace function sendledger.take_feedback(p_events jsonb) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  -- Every sender reads an account's row, so ordinary mail moves `heard_until` only in steps this long.
  c_step constant interval := '1 second';
  v_events sendledger.feedback_event[];
  v_ids uuid[];
  v_event sendledger.feedback_event;
  v_suppressing sendledger.feedback_event[] := '{}';
  v_news boolean[] := '{}';
  v_is_news boolean;
  v_message record;
  v_heard record;
begin
  select array_agg(e order by e.receipt, e.suppresses desc), array_agg(e.receipt) into v_events, v_ids
  from jsonb_populate_recordset(null::sendledger.feedback_event, p_events) e
  where exists (
    select from sendledger.attempts a where a.receipt_id = e.receipt and split_part(a.account, '/', 1) = e.provider offset 0);
  if v_events is null then return 0; end if;
  perform from sendledger.queue where id = any(v_ids) order by id for update;
  perform from sendledger.messages where id = any(v_ids) order by id for no key update;

  foreach v_event in array v_events loop
    select final_state, provider_message_id, delivery into v_message from sendledger.messages where id = v_event.receipt;
    continue when not found;
    if v_message.final_state is distinct from 'sent' or v_message.provider_message_id <> v_event.message_id then
      perform sendledger.mark_sent(jsonb_build_object(v_event.receipt, v_event.message_id), (
        select account from sendledger.attempts
        where receipt_id = v_event.receipt and split_part(account, '/', 1) = v_event.provider
        order by batch_id desc limit 1), 'sent');
    end if;

    insert into sendledger.entries (receipt_id, kind, provider_message_id, reason)
    select v_event.receipt, v_event.kind, v_event.message_id, v_event.reason
    where not exists (
      select from sendledger.entries
      where receipt_id = v_event.receipt and kind = v_event.kind and (provider_message_id = v_event.message_id) is not false);
    v_is_news := found;

    if sendledger.delivery_weight(v_event.kind) > sendledger.delivery_weight(v_message.delivery) then
      update sendledger.messages set delivery = v_event.kind where id = v_event.receipt;
    end if;
    if v_event.suppresses then
      v_suppressing := v_suppressing || v_event;
      v_news := v_news || v_is_news;
    end if;
  end loop;

  for v_heard in
    select e.receipt, e.kind, e.is_news, sendledger.mailed_fingerprint(e.receipt, e.provider, e.message_id) as fingerprint
    from rows from (unnest(v_suppressing), unnest(v_news)) as e (provider, receipt, message_id, kind, suppresses, reason, is_news)
    order by fingerprint
  loop
    -- A replay must not undo a lift. Mail that the provider withheld says nothing new of an address that is suppressed.
    continue when v_heard.fingerprint is null or exists (
      select from sendledger.suppressions
      where fingerprint = v_heard.fingerprint and (not v_heard.is_news or v_heard.kind = 'rejected' and lifted_at is null));
    perform sendledger.suppress(
      array[v_heard.fingerprint], case v_heard.kind when 'complained' then 'complained' else 'bounced' end, v_heard.receipt);
  end loop;

  -- An event does not say which attempt it is about, so it vouches only for the earliest.
  for v_heard in
    select tried.account, max(tried.at) as at, bool_or(tried.is_probe) as by_probe
    from unnest(v_events) e, lateral (
      select min(account) as account, min(at) as at, bool_and(fingerprint is null) as is_probe from sendledger.attempts
      where receipt_id = e.receipt and split_part(account, '/', 1) = e.provider having min(account) = max(account)) tried
    group by 1 order by 1
  loop
    update sendledger.accounts set heard_until = v_heard.at
    where name = v_heard.account and heard_until < v_heard.at - case when v_heard.by_probe then '0' else c_step end;
  end loop;
  return cardinality(v_events);
end $$;
