-- What `sendledger replay` renders from. Sensitive fields and the nonce never leave the database.

-- Takes the id of a receipt, of an intent, or of an event that has one receipt.
create or replace function sendledger.describe_for_replay(p_id uuid, p_mask text) returns json
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_ids uuid[] := array(
    select id from sendledger.messages where id = p_id
    union all select receipt_id from sendledger.intents where id = p_id
    union all (select id from sendledger.messages where event_id = p_id limit 2));
  v_message sendledger.messages;
  v_event sendledger.events;
  v_version sendledger.template_versions;
  v_masks jsonb;
begin
  select * into v_message from sendledger.messages where id = v_ids[1];
  select * into v_event from sendledger.events where id = v_message.event_id;
  if not found then
    perform sendledger.refuse('SL025', 'no receipt, intent or event has this id', 'Find the receipt with: sendledger why');
  elsif cardinality(v_ids) > 1 then
    perform sendledger.refuse('SL025', 'this event has several messages', format('Pick a receipt from: sendledger why %s', p_id));
  elsif v_message.kind in ('probe', 'group', 'nobody') then
    perform sendledger.refuse('SL025', 'this receipt is not a message to anyone', format('See: sendledger why %s', p_id));
  elsif v_event.data is null or v_message.recipient is null then
    perform sendledger.refuse('SL025', 'this message''s content has been erased',
      format('Its ledger remains: sendledger why %s', p_id));
  end if;
  select * into v_version from sendledger.template_versions where id = v_event.version_id;
  select coalesce(jsonb_object_agg(field, p_mask), '{}') into v_masks
  from jsonb_array_elements_text(v_version.source->'sensitive') field
  where v_event.data ? field or v_event.blanked_at is not null;

  return json_build_object(
    'receipt', jsonb_set(
      (sendledger.describe(v_ids)::jsonb -> 0) #- '{extras,attachments}' || jsonb_build_object('data', v_event.data || v_masks),
      '{extras,intent}',
      coalesce(sendledger.describe_intent(v_message.intent_id)::jsonb || '{"nonce": "", "token_hash": null}', 'null')),
    'intent_id', v_message.intent_id, 'template', v_version.name, 'version', v_version.version, 'source', v_version.source,
    'masked', array(select jsonb_object_keys(v_masks)),
    'attempts', array(
      select json_build_object('content_hash', replace(content_hash::text, '-', ''), 'locale', locale)
      from sendledger.attempts where receipt_id = v_message.id order by batch_id));
end $$;
