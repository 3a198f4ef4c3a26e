-- Follow-ups and flap control: whether a message may go now, given the others for the same person.

-- Parks a message until another is finished. `sendledger.dequeue` wakes it.
create or replace function sendledger.wait_for(p_id uuid, p_other uuid, p_reason text, p_now timestamptz) returns void
language plpgsql as $$
begin
  -- With this lock the other cannot finish unaware of its follower. Without it, it may be finishing now.
  perform from sendledger.queue where id = p_other for key share skip locked;
  update sendledger.queue
  set stage = 'waiting', waits_for = p_other, reason = p_reason,
    due_at = least(expires_at, p_now + case when found then interval '1 minute' else '50 milliseconds' end)
  where id = p_id;
end $$;

-- The other messages that one person gets under one collapse key. The later one is due, the newer its state.
create or replace function sendledger.collapsed_with(p_message sendledger.messages)
returns table (
  id uuid, event_id uuid, due_at timestamptz, template text, final_state text, finished_at timestamptz, reason text
) language sql stable as $$
  select m.id, m.event_id, m.collapse_due_at, e.template, m.final_state::text, m.finished_at, m.reason
  from sendledger.messages m, lateral (select * from sendledger.events where id = m.event_id limit 1) e
  where m.collapse_hash = p_message.collapse_hash and m.id <> p_message.id
$$;

-- Whether a later state makes this message pointless. A first message stays if only its follow-up is newer and
-- the person has heard nothing yet, because the follow-up could not go without it.
create or replace function sendledger.is_replaced(p_message sendledger.messages, p_event sendledger.events, p_now timestamptz)
returns boolean language plpgsql as $$
begin
  return exists (
    select from sendledger.collapsed_with(p_message) newer,
      lateral (select follows, cancelled_at from sendledger.events where id = newer.event_id limit 1) e
    where (newer.due_at, newer.event_id) > (p_message.collapse_due_at, p_event.id) and newer.due_at <= p_now
      and e.cancelled_at is null
      and coalesce(newer.final_state, 'sent') = 'sent'
      and (e.follows is distinct from p_event.template or exists (
        select from sendledger.collapsed_with(p_message) told
        where told.template = p_event.template and told.final_state = 'sent')));
end $$;

create or replace function sendledger.passes_flap_control(
  p_message sendledger.messages, p_event sendledger.events, p_now timestamptz
) returns boolean language plpgsql as $$
declare
  v_ahead record;
  v_quiet_until timestamptz;
begin
  if sendledger.is_replaced(p_message, p_event, p_now) then
    perform sendledger.finish(array[p_message.id], 'cancelled', 'replaced');
    return false;
  end if;
  -- The nearest earlier message that went out or still may. It has itself waited for all before it.
  select * into v_ahead from sendledger.collapsed_with(p_message) other
  where (other.due_at, other.event_id) < (p_message.collapse_due_at, p_event.id)
    and (coalesce(other.final_state, 'sent') = 'sent' or other.reason = 'may_have_arrived')
  order by other.due_at desc, other.event_id desc limit 1;
  v_quiet_until := v_ahead.finished_at + p_event.collapse_interval;
  if found and v_ahead.final_state is null then
    perform sendledger.wait_for(p_message.id, v_ahead.id, 'flap_control', p_now);
  elsif v_quiet_until > p_now then
    update sendledger.queue set stage = 'waiting', reason = 'flap_control', due_at = least(expires_at, v_quiet_until)
    where id = p_message.id;
  else
    return true;
  end if;
  return false;
end $$;

create or replace function sendledger.first_was_sent(
  p_message sendledger.messages, p_event sendledger.events, p_now timestamptz
) returns boolean language plpgsql as $$
declare
  v_first_event uuid := (
    select id from sendledger.events
    where key_hash = p_event.key_hash and tenant = p_event.tenant and template = p_event.follows
      and key_freed_at = 'infinity');
  v_first record;
begin
  -- One statement, or a group that is expanded meanwhile would be seen neither as the group nor as its member.
  select * into v_first from (
    (select id, final_state from (
      select id, event_id, final_state from sendledger.messages where event_id = v_first_event and person = p_message.person
      union all
      (select id, event_id, final_state from sendledger.collapsed_with(p_message)
       where template = p_event.follows and final_state = 'sent' order by due_at desc limit 1)
    ) firsts
    where final_state is null or final_state = 'sent' order by final_state nulls last, event_id desc limit 1)
    union all
    -- Failing that, the first event's groups may yet turn out to hold this person.
    select id, final_state from sendledger.messages where event_id = v_first_event and kind = 'group' and final_state is null
  ) candidates limit 1;
  if not found then
    perform sendledger.finish(array[p_message.id], 'cancelled', 'first_not_sent');
  elsif v_first.final_state is null then
    perform sendledger.wait_for(p_message.id, v_first.id, 'waiting_for_first', p_now);
  else
    update sendledger.messages set follows_receipt = v_first.id where id = p_message.id;
    return true;
  end if;
  return false;
end $$;

-- Those of these locked messages that may go now. The rest are parked or cancelled.
create or replace function sendledger.in_order(p_ids uuid[], p_now timestamptz) returns uuid[] language plpgsql as $$
declare
  v_row record;
  v_ids uuid[] := p_ids;
begin
  for v_row in
    select m.message, e.event from (select id from sendledger.queue where id = any(p_ids) and ordered and expires_at > p_now) q,
      lateral (select m as message from sendledger.messages m where id = q.id limit 1) m,
      lateral (select e as event from sendledger.events e where id = (m.message).event_id limit 1) e
    order by (e.event).send_at, (e.event).id
  loop
    if (v_row.event).collapse_hash is not null then
      if not sendledger.passes_flap_control(v_row.message, v_row.event, p_now) then
        v_ids := array_remove(v_ids, (v_row.message).id);
        continue;
      end if;
    end if;
    if (v_row.event).follows is not null then
      if not sendledger.first_was_sent(v_row.message, v_row.event, p_now) then
        v_ids := array_remove(v_ids, (v_row.message).id);
      end if;
    end if;
  end loop;
  return v_ids;
end $$;
