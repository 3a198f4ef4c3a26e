-- Using a credential link.

-- What redeeming this intent would answer now: `success` while its link works.
create or replace function sendledger.link_outcome(p_id uuid) returns text language plpgsql as $$
begin
  return coalesce((
    select case
      when l.ended in ('verified', 'redeemed') then 'already_done'
      when l.ended = 'failed' then 'invalid'
      else coalesce(l.ended, 'success') end
    from sendledger.intent_links l where l.id = p_id), 'invalid');
end $$;

-- Of concurrent calls one succeeds. The others wait for its transaction, and one of them succeeds if it rolls back.
create or replace function sendledger.spend_link(p_id uuid) returns text language plpgsql as $$
declare
  v_intent sendledger.intents;
  v_outcome text := sendledger.link_outcome(p_id);
  v_now timestamptz;
begin
  if v_outcome <> 'success' then return v_outcome; end if;
  select * into v_intent from sendledger.intents where id = p_id for no key update;
  v_now := clock_timestamp();
  v_outcome := sendledger.link_outcome(p_id);
  if v_outcome <> 'success' then return v_outcome; end if;
  if v_intent.expires_at <= v_now then return 'expired'; end if;

  update sendledger.intents
  set ended = case when purpose = 'reset_password' then 'redeemed' else 'verified' end, redeemed_at = v_now
  where id = p_id returning * into v_intent;
  insert into sendledger.entries (at, receipt_id, kind) values (v_now, v_intent.receipt_id, v_intent.ended);
  if v_intent.ended = 'verified' then
    insert into sendledger.confirmed_addresses (fingerprint, tenant)
    select fingerprint, v_intent.tenant from sendledger.intent_tokens where intent_id = p_id
    on conflict do nothing;
  end if;
  return 'success';
end $$;

-- Only a success says whom the link was for, so a caller that forgets to look at `outcome` changes nobody's password.
-- Given `intent` or `address`, a token of another intent or sent to another address is invalid.
create or replace function sendledger.redeem(token text, purpose text, intent uuid default null, address text default null)
returns table (outcome text, intent_id uuid, tenant text, recipient text, member text)
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_hash text collate "default" := encode(sha256(convert_to(btrim(token, E' \t\r\n'), 'UTF8')), 'hex');
  v_intent sendledger.intents;
begin
  if purpose is null or purpose not in ('confirm_address', 'verify_email', 'reset_password') then
    perform sendledger.refuse('SL002', 'purpose must be confirm_address, verify_email or reset_password',
      'The token comes first: redeem(token, purpose).');
  end if;
  select i.* into v_intent
  from sendledger.intent_tokens t, lateral (select * from sendledger.intents where id = t.intent_id limit 1) i
  where t.token_hash = v_hash and i.purpose = redeem.purpose collate "default" and i.id = coalesce(intent, i.id)
    and (address is null or t.fingerprint = sendledger.fingerprint(sendledger.salt(), left(address collate "default", 1000)));
  outcome := sendledger.spend_link(v_intent.id);
  if outcome <> 'invalid' then
    intent_id := v_intent.id;
    tenant := v_intent.tenant;
  end if;
  if outcome = 'success' then
    recipient := (select m.recipient from sendledger.messages m where m.id = v_intent.receipt_id);
    member := v_intent.member;
  end if;
  return next;
end $$;

-- For our own page, which spends the link only when its button is pressed. A link made for the app's page, as every
-- reset is, is unknown here: spending it would skip what the app does in the same transaction.
create or replace function sendledger.visit_confirmation(p_token_hash text, p_pressed boolean) returns json
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_intent sendledger.intents;
  v_outcome text;
begin
  select i.* into v_intent
  from sendledger.intent_tokens t, lateral (select * from sendledger.intents where id = t.intent_id limit 1) i
  where t.token_hash = p_token_hash and i.url is null and i.purpose <> 'reset_password';
  v_outcome := case when p_pressed then sendledger.spend_link(v_intent.id) else sendledger.link_outcome(v_intent.id) end;
  return case when v_outcome <> 'invalid' then json_build_object(
    'outcome', v_outcome, 'purpose', v_intent.purpose, 'look', sendledger.look_of(v_intent.receipt_id)) else 'null' end;
end $$;
