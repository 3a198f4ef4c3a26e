-- What a restored database needs before anything is sent from it.

-- Makes a copy belong to another environment, and cancels all that the original was still going to send.
create or replace function sendledger.restamp(p_environment text, p_author text) returns json
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_was text;
  v_ids uuid[];
begin
  select environment into v_was from sendledger.installation for update;
  if v_was = p_environment then
    perform sendledger.refuse('SL042', format('this database is already stamped %s', v_was),
      'If it was restored in place of the original, run: sendledger recover');
  end if;
  update sendledger.installation set environment = p_environment;
  perform from sendledger.intents where nonce is not null order by id for update;
  v_ids := array(select id from sendledger.queue order by id for update);
  perform sendledger.finish(v_ids, 'cancelled', 'restamped');
  perform sendledger.cancel_open_intents();
  -- What the original knew of its own passes and provider accounts is not true of this environment's.
  delete from sendledger.heartbeats;
  delete from sendledger.accounts where not paused_by_operator;
  insert into sendledger.entries (kind, author, facts)
  values ('restamped', p_author, jsonb_build_object('from', v_was, 'to', p_environment, 'cancelled', cardinality(v_ids)));
  return json_build_object('was', v_was, 'environment', p_environment, 'cancelled', cardinality(v_ids));
end $$;

-- Pauses sending. Answers with each account that has carried mail, and the latest message that it accepted.
create or replace function sendledger.begin_recovery(p_environment text, p_author text)
returns table (account text, witness_receipt uuid, witness_age float8)
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform sendledger.check_environment(p_environment);
  perform sendledger.set_paused(true, null, null, p_author);
  insert into sendledger.entries (kind, author) values ('recovery_started', p_author);
  return query
  select a.name, w.witness_receipt, date_part('epoch', clock_timestamp() - w.attempted_at)
  from sendledger.accounts a, lateral (
    select * from sendledger.batches b where b.account = a.name and b.witness_receipt is not null
    order by b.attempted_at desc limit 1) w;
end $$;

-- One page of the unfinished receipts whose time has come. `age` is the longest ago that one can have been sent.
create or replace function sendledger.possibly_sent(p_after uuid, p_limit integer)
returns table (id uuid, kind text, age float8)
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
  select q.id, m.kind, date_part('epoch', statement_timestamp() - greatest(e.send_at, e.created_at))
  from sendledger.queue q,
    lateral (select * from sendledger.messages where id = q.id limit 1) m,
    lateral (select * from sendledger.events where id = m.event_id limit 1) e
  where q.id > coalesce(p_after, '00000000-0000-0000-0000-000000000000')
    and e.send_at <= statement_timestamp() and m.kind <> 'probe'
  order by q.id limit p_limit
$$;

-- Takes {receipt id: [the provider's ids]} for mail that the provider holds.
create or replace function sendledger.mark_recovered(p_found jsonb, p_account text, p_author text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform from sendledger.queue where id = any(array(select jsonb_object_keys(p_found)::uuid)) order by id for update;
  insert into sendledger.entries (receipt_id, kind, author) select jsonb_object_keys(p_found)::uuid, 'recovered', p_author;
  perform sendledger.mark_found(p_found, p_account, null);
end $$;

-- Ends mail that may have been sent and that nobody can be asked about.
create or replace function sendledger.hold_back(p_ids uuid[], p_author text) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_ids uuid[] := array(select id from sendledger.queue where id = any(p_ids) order by id for update);
begin
  insert into sendledger.entries (receipt_id, kind, author) select unnest(v_ids), 'held_back', p_author;
  perform sendledger.finish(v_ids, 'failed', 'may_have_arrived');
  return cardinality(v_ids);
end $$;
