-- Limits on mail to typed addresses. They hold under concurrent requests, and no request waits for another.

create or replace function sendledger.slot_is_free(p_holder uuid, p_slot integer, p_now timestamptz) returns boolean
language plpgsql as $$
begin
  return not exists (select from sendledger.budget_slots where holder = p_holder and slot = p_slot and free_at > p_now);
end $$;

-- A free slot that no other transaction is taking, or null.
create or replace function sendledger.reserve_slot(p_holder uuid, p_slots integer, p_now timestamptz) returns integer
language plpgsql as $$
declare
  v_start integer := floor(random() * p_slots);
  v_slot integer;
begin
  for v_step in 1..p_slots loop
    v_slot := (v_start + v_step) % p_slots;
    continue when not sendledger.slot_is_free(p_holder, v_slot, p_now);
    continue when not pg_try_advisory_xact_lock(uuid_hash_extended(p_holder, v_slot));
    -- Whoever held the lock may have committed since the first look.
    if sendledger.slot_is_free(p_holder, v_slot, p_now) then return v_slot; end if;
  end loop;
  return null;
end $$;

-- Many mailboxes take mail under any +tag, and some ignore dots, so all those spellings share one budget.
create or replace function sendledger.mailbox_of(p_recipient text) returns uuid language sql stable as $$
  select sendledger.fingerprint(sendledger.salt(), regexp_replace(
    sendledger.bare_address(sendledger.recipient_name(left(p_recipient, 1000))), '\+.*(?=@)|\.(?=.*@)', '', 'g'))
$$;

-- Takes one message from each budget, or from none. Answers with the scope that has run out, or null.
create or replace function sendledger.spend_budgets(p_tenant text, p_member uuid, p_address uuid, p_now timestamptz)
returns text language plpgsql as $$
declare
  v_budget record;
  v_slot integer;
  v_taken sendledger.budget_slots[] := '{}';
begin
  -- The tenant's comes first, because it bounds how many locks one transaction can gather.
  -- An address has one budget, whichever tenants write to it.
  for v_budget in
    select b.*, h.holder from (values
      (1, 'tenant', sendledger.hash(sendledger.salt(), 'tenant:' || p_tenant)),
      (2, 'member', sendledger.hash(uuid_send(p_member), p_tenant)),
      (3, 'address', p_address)) h (place, scope, holder)
    join sendledger.budgets b using (scope) where h.holder is not null order by h.place
  loop
    v_slot := sendledger.reserve_slot(v_budget.holder, v_budget.messages, p_now);
    if v_slot is null then return v_budget.scope; end if;
    v_taken := v_taken || (v_budget.holder, v_slot, p_now + v_budget.period)::sendledger.budget_slots;
  end loop;
  insert into sendledger.budget_slots select * from unnest(v_taken)
  on conflict (holder, slot) do update set free_at = excluded.free_at;
  return null;
end $$;

create or replace function sendledger.set_budget(scope text, messages integer, period interval) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  update sendledger.budgets b set messages = set_budget.messages, period = set_budget.period
  where b.scope = set_budget.scope and set_budget.messages between 1 and 10000
    and set_budget.period between '1 second' and '1 year';
  if not found then
    perform sendledger.refuse('SL022',
      'a budget is 1 to 10000 messages per address, member or tenant, in a period of up to a year',
      'For example: set_budget(''tenant'', 5000, ''1 hour'').');
  end if;
end $$;
