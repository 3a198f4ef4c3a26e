-- Creation through the REST API, where a key stands for one body.

-- Queues an event, or with a purpose requests a link. Answers with the event's id.
create or replace function sendledger.queue_for_api(p_purpose text, p_arguments jsonb) returns uuid language plpgsql as $$
declare
  a record;
  v_intent uuid;
begin
  select * into a from jsonb_to_record(p_arguments) as (
    key text, tenant text, template text, data jsonb, locale text, request_id text, expires_in interval,
    recipients text[], follows text, send_at timestamptz, local_time time, time_zone text, local_date date,
    collapse_key text, collapse_interval interval, attachments jsonb,
    recipient text, url text, labels jsonb, member text);
  if p_purpose is null then
    return sendledger.enqueue(a.key, a.template, a.recipients, a.data, a.tenant, a.locale, a.request_id, a.expires_in,
      a.follows, a.send_at, a.local_time, a.time_zone, a.local_date, a.collapse_key, a.collapse_interval, a.attachments);
  end if;
  v_intent := sendledger.add_intent(p_purpose, a.key, a.recipient, a.tenant, a.data, a.url, a.template, a.locale,
    a.request_id, a.labels, a.expires_in, a.member);
  return (select event_id from sendledger.intents where id = v_intent);
end $$;

-- `p_digests` is the body's digest under each secret, the current one first. A concurrent call with the same key waits
-- for this one, and a call that is refused uses up no key.
create or replace function sendledger.create_once(
  p_purpose text, p_idempotency_key text, p_digests uuid[], p_arguments jsonb, p_receipts integer
) returns json language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  -- Tells this call's rows from those of a call that it waited for, which a time could not.
  v_ours xid := pg_current_xact_id()::xid;
  v_key_hash uuid := sendledger.hash(
    sendledger.salt(), jsonb_build_array('api', p_purpose, p_arguments->'tenant', p_idempotency_key)::text);
  v_event uuid;
  v_same boolean;
begin
  insert into sendledger.api_requests (key_hash, digest) values (v_key_hash, p_digests[1]) on conflict do nothing;
  if found then
    v_event := sendledger.queue_for_api(p_purpose, p_arguments);
    update sendledger.api_requests set event_id = v_event where key_hash = v_key_hash;
    -- The event's key may have been used before, from SQL or under another Idempotency-Key.
    v_same := not exists (
      select from sendledger.entries where event_id = v_event and kind = 'key_conflict' and xmin = v_ours);
  else
    select event_id, digest = any(p_digests) into strict v_event, v_same
    from sendledger.api_requests where key_hash = v_key_hash;
  end if;
  if not v_same then
    perform sendledger.refuse('SL050', 'this key was already used with another body',
      'Repeat the first request unchanged, or use a new key for new mail.');
  elsif (select send_at < '0002-01-01' or expires_at > '9999-01-01' from sendledger.events where id = v_event) then
    perform sendledger.refuse('SL003', 'the mail is due or expires in a year that JSON dates cannot hold', 'Check the year.');
  end if;
  return (
    select json_build_object('is_new', e.xmin = v_ours, 'resource',
      case when p_purpose is null then sendledger.read_event(e.id, p_receipts) else sendledger.read_intent(e.intent_id) end)
    from sendledger.events e where e.id = v_event);
end $$;
