-- Ending and removing intents, for clean-up, erasure, retention and restamping.

create or replace function sendledger.intents_of(p_events uuid[]) returns uuid[] language sql stable as $$
  select array(select intent_id from sendledger.events where id = any(p_events) and intent_id is not null)
$$;

-- Stores how each link has ended, or ends it for `p_reason` if it still works, and drops the nonce that makes its token.
create or replace function sendledger.end_intents(p_ids uuid[], p_reason text) returns void language plpgsql as $$
begin
  perform from sendledger.intents where id = any(p_ids) order by id for no key update;
  update sendledger.intents i
  set nonce = null, (ended, reason) = (
    select coalesce(l.ended, 'failed'), case when l.ended is null then p_reason else l.reason end
    from sendledger.intent_links l where l.id = i.id)
  where i.id = any(p_ids) and i.nonce is not null;
end $$;

create or replace function sendledger.erase_intents(p_ids uuid[]) returns void language plpgsql as $$
begin
  perform sendledger.end_intents(p_ids, 'erased');
  update sendledger.intents set member = null, url = null, labels = '{}' where id = any(p_ids);
  update sendledger.cases set closed_at = clock_timestamp(), closed_by = 'erasure'
  where intent_id = any(p_ids) and closed_at is null;
end $$;

create or replace function sendledger.delete_intents(p_ids uuid[]) returns void language sql as $$
  delete from sendledger.intents where id = any(p_ids);
  delete from sendledger.intent_tokens where intent_id = any(p_ids);
  delete from sendledger.cases where intent_id = any(p_ids);
$$;

create or replace function sendledger.cancel_open_intents() returns void language sql as $$
  select sendledger.end_intents(array(select id from sendledger.intents where nonce is not null), 'restamped')
$$;

-- Answers with the most rows that one of its steps dealt with: call again while that is `p_limit`.
create or replace function sendledger.clean_intents(p_limit integer) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_now timestamptz := statement_timestamp();
  v_ids uuid[] := array(
    select id from sendledger.intents where nonce is not null and expires_at <= v_now
    order by expires_at limit p_limit for no key update skip locked);
  v_tokens integer;
  v_slots integer;
begin
  perform sendledger.end_intents(v_ids, null);
  delete from sendledger.intent_tokens where intent_id = any(array(
    select intent_id from sendledger.intent_tokens where forget_at <= v_now
    order by forget_at limit p_limit for update skip locked));
  get diagnostics v_tokens = row_count;
  delete from sendledger.budget_slots where ctid = any(array(
    select ctid from sendledger.budget_slots where free_at <= v_now order by free_at limit p_limit for update skip locked));
  get diagnostics v_slots = row_count;
  return greatest(cardinality(v_ids), v_tokens, v_slots);
end $$;
