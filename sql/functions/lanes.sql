-- Which mail goes next. A lane is one tenant's ready mail of one priority, oldest first.

-- Moves mail whose time has come into its lane. Until then it sits in another index and costs a claim nothing.
create or replace function sendledger.wake_due(p_now timestamptz) returns void language plpgsql as $$
declare
  v_ids uuid[] := array(
    select due.id from generate_series(0, 2) level, lateral (
      select id from sendledger.queue
      where stage = 'waiting' and priority = level and due_at <= p_now
      order by due_at limit 2000 for no key update skip locked) due);
begin
  if v_ids <> '{}' then
    update sendledger.queue set stage = 'ready', waits_for = null where id = any(v_ids);
  end if;
end $$;

-- Tenants with ready mail, going round from the one after `p_after`. Each costs one index look-up.
create or replace function sendledger.tenants_in_turn(p_channel text, p_priority integer, p_after text, p_limit integer)
returns text[] language plpgsql stable as $$
declare
  v_tenants text[] := '{}';
  v_tenant text := p_after;
  v_first text;
begin
  while cardinality(v_tenants) < p_limit loop
    v_tenant := coalesce(
      (select tenant from sendledger.queue
       where stage = 'ready' and channel = p_channel and priority = p_priority and tenant > v_tenant
       order by tenant limit 1),
      (select tenant from sendledger.queue
       where stage = 'ready' and channel = p_channel and priority = p_priority order by tenant limit 1));
    exit when v_tenant is null or v_tenant = v_first;
    v_first := coalesce(v_first, v_tenant);
    if not exists (select from sendledger.paused_tenants where tenant = v_tenant) then
      v_tenants := v_tenants || v_tenant;
    end if;
  end loop;
  return v_tenants;
end $$;

-- Locks the next batch. `turns` holds the tenant last served at each priority; the sender hands it back next time.
create or replace function sendledger.pick(p_channel text, p_size integer, p_batch bigint, inout turns text[], out ids uuid[])
language plpgsql as $$
declare
  -- Urgent mail leads eight batches in ten. Each lower priority leads one, so that it is never starved.
  v_priorities integer[] := case p_batch % 10 when 5 then '{1,0,2}' when 0 then '{2,0,1}' else '{0,1,2}' end;
  v_priority integer;
  v_tenants text[];
  v_share integer;
  v_ids uuid[];
  v_cap integer;
  v_size integer := p_size;
begin
  ids := '{}';
  turns := coalesce(nullif(turns, '{}'), '{null,null,null}');
  foreach v_priority in array v_priorities loop
    v_tenants := sendledger.tenants_in_turn(p_channel, v_priority, turns[v_priority + 1], v_size - cardinality(ids));
    for lane in 1 .. cardinality(v_tenants) loop
      v_share := ceil((v_size - cardinality(ids))::float8 / (cardinality(v_tenants) - lane + 1));
      -- A message joins only while the batch stays within the cap of everything in it. That is how heavy mail and
      -- suspected poison come to travel in small batches.
      select coalesce(array_agg(id order by place) filter (where place <= room), '{}'),
        min(batch_cap) filter (where place <= room), count(*)
      into v_ids, v_cap, v_share
      from (
        select id, batch_cap, row_number() over line as place, min(batch_cap) over line - cardinality(ids) as room
        from (
          select id, batch_cap from sendledger.queue
          where stage = 'ready' and channel = p_channel and priority = v_priority and tenant = v_tenants[lane]
          order by due_at limit v_share for no key update skip locked) head
        window line as (rows unbounded preceding)
      ) placed;
      -- A lane that did not fit at all keeps its turn.
      if v_share > 0 and v_ids = '{}' then return; end if;
      ids := ids || v_ids;
      turns[v_priority + 1] := v_tenants[lane];
      v_size := least(v_size, v_cap);
      if cardinality(ids) >= v_size then return; end if;
    end loop;
  end loop;
end $$;
