-- Asking for a credential link, inside the app's transaction. The three purposes share one mechanism.

create or replace function sendledger.check_person(p_recipient text) returns void language plpgsql as $$
begin
  if p_recipient is null or p_recipient !~ '^(member|verified|typed):' then
    perform sendledger.refuse('SL002', 'recipient must be one person', 'Start it with member:, verified: or typed:.');
  end if;
end $$;

create or replace function sendledger.check_intent(
  p_purpose text, p_url text, p_labels jsonb, p_member text, p_expires_in interval
) returns void language plpgsql as $$
begin
  if p_url is null and p_purpose = 'reset_password' then
    perform sendledger.refuse('SL020', 'a password reset needs the url of your page that takes the new password',
      'For example: url => ''https://app.example.com/reset?token={token}''.');
  elsif length(p_url) > 2000 or length(p_member) > 993 or octet_length(p_labels::text) > 2048 then
    perform sendledger.refuse('SL004', 'url, member or labels is too long',
      'The limits are 2000 characters for url, 993 for member and 2048 bytes for labels.');
  elsif p_url !~* '^https?://[^/?#{}@]+[/?#]' or strpos(p_url, '{token}') = 0 or p_url ~ '[\s\x01-\x1f\x7f<>"\\]' then
    perform sendledger.refuse('SL020', 'url must be a web address with {token} after the host, and no spaces',
      'For example: url => ''https://app.example.com/reset?token={token}''.');
  elsif p_url ~* '^http:' and p_url !~* '^http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?[/?#]'
    and (select environment from sendledger.installation) <> 'development' then
    perform sendledger.refuse('SL020', 'url would carry the token unencrypted', 'Use https.');
  elsif jsonb_typeof(p_labels) <> 'object' then
    perform sendledger.refuse('SL002', 'labels must be a JSON object', 'For example: labels => ''{"role": "resident"}''.');
  elsif p_expires_in <= '0' or p_expires_in > '30 days' then
    perform sendledger.refuse('SL003', format('a link cannot last for "%s"', p_expires_in),
      'Give a positive expires_in of at most 30 days.');
  end if;
end $$;

create or replace function sendledger.find_intent(key text, purpose text, tenant text default '') returns uuid
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
  select i.id from sendledger.intents i
  where i.key_hash = sendledger.hash((select sendledger.salt()), find_intent.key)
    and i.tenant = find_intent.tenant collate "C" and i.purpose = find_intent.purpose collate "C"
$$;

-- The id of the intent that already has this key. The ledger says so if it was asked for differently.
create or replace function sendledger.repeated_intent(p_again sendledger.intents, p_person uuid, p_data jsonb) returns uuid
language plpgsql as $$
declare
  v_first sendledger.intents;
begin
  select * into v_first from sendledger.intents
  where key_hash = p_again.key_hash and tenant = p_again.tenant and purpose = p_again.purpose;
  insert into sendledger.entries (kind, event_id)
  select 'key_conflict', e.id from sendledger.events e, sendledger.messages m
  where e.id = v_first.event_id and m.id = v_first.receipt_id and (
    (m.person, v_first.subject) <> (p_person, p_again.subject)
    or e.blanked_at is null and (e.data, v_first.url) is distinct from (p_data, p_again.url));
  return v_first.id;
end $$;

create or replace function sendledger.add_intent(
  p_purpose text, p_key text, p_recipient text, p_tenant text, p_data jsonb, p_url text, p_template text, p_locale text,
  p_request_id text, p_labels jsonb, p_expires_in interval, p_member text
) returns uuid language plpgsql as $$
declare
  v_now timestamptz := clock_timestamp();
  v_salt bytea := sendledger.salt();
  v_kind text := sendledger.recipient_kind(p_recipient);
  v_person uuid := sendledger.person(v_salt, left(p_recipient, 1000));
  v_template text := coalesce(
    p_template, (select name from sendledger.templates where name = p_purpose), 'sendledger.' || p_purpose);
  v_expires_in interval := coalesce(
    p_expires_in, (select expires_in from sendledger.templates where name = v_template),
    case p_purpose when 'confirm_address' then '72 hours' when 'verify_email' then '24 hours' else '30 minutes' end::interval);
  v_intent sendledger.intents;
  v_spent text;
begin
  v_intent.member := case when v_kind = 'member' then sendledger.recipient_name(left(p_recipient, 1000))
    else nullif(regexp_replace(p_member, '^member:', ''), '') end;
  v_intent.labels := coalesce(p_labels, '{}');
  perform sendledger.check_person(p_recipient);
  perform sendledger.check_event(p_key, p_tenant, '{}', '{}', 0, 0, length(p_tenant));
  perform sendledger.check_intent(p_purpose, p_url, v_intent.labels, v_intent.member, v_expires_in);

  v_intent.id := sendledger.new_id(v_now);
  v_intent.purpose := p_purpose;
  v_intent.tenant := p_tenant;
  v_intent.key_hash := sendledger.hash(v_salt, p_key);
  v_intent.member_person := sendledger.hash(v_salt, 'member:' || v_intent.member);
  -- A member may have many addresses confirmed at once, but one verification and one reset: correcting a mistyped
  -- address must end the link that went to it. No member's request supersedes another's.
  v_intent.subject := sendledger.hash(v_salt, jsonb_build_array(p_tenant, p_purpose, v_intent.member_person,
    case when p_purpose = 'confirm_address' or v_intent.member is null then v_person end)::text);
  v_intent.created_at := v_now;
  v_intent.expires_at := v_now + v_expires_in;
  v_intent.over_budget := false;
  v_intent.nonce := gen_random_uuid();
  v_intent.url := p_url;
  insert into sendledger.intents values (v_intent.*) on conflict on constraint intents_key do nothing;
  if not found then
    return sendledger.repeated_intent(v_intent, v_person, coalesce(p_data, '{}'));
  end if;

  v_intent.event_id := sendledger.add_event(p_key, v_template, array[p_recipient], p_data, p_tenant, p_locale, p_request_id,
    v_expires_in, p_send_at => v_now, p_intent_id => v_intent.id, p_purpose => p_purpose);
  select id into v_intent.receipt_id from sendledger.messages where event_id = v_intent.event_id and intent_id = v_intent.id;
  if not found then
    perform sendledger.refuse('SL020', 'other mail with this template already has this key', 'Use a new key.');
  end if;
  if v_kind = 'typed' then
    v_spent := sendledger.spend_budgets(p_tenant, v_intent.member_person, sendledger.mailbox_of(p_recipient), v_now);
  end if;
  update sendledger.intents
  set event_id = v_intent.event_id, receipt_id = v_intent.receipt_id, over_budget = v_spent is not null,
    ended = case when v_spent is not null then 'failed' end, reason = case when v_spent is not null then 'over_budget' end
  where id = v_intent.id;
  if v_spent is not null then
    perform sendledger.finish(array[v_intent.receipt_id], 'suppressed', 'over_budget', v_spent);
  end if;
  return v_intent.id;
end $$;

-- `collate "default"`, here and in other functions that apps call: see sendledger.enqueue.
create or replace function sendledger.request_address_confirmation(
  key text, recipient text, tenant text default '', data jsonb default '{}', url text default null,
  template text default null, locale text default null, request_id text default null, labels jsonb default '{}',
  expires_in interval default null, member text default null
) returns uuid language sql security definer set search_path = pg_catalog, pg_temp as $$
  select sendledger.add_intent('confirm_address',
    key collate "default", recipient, tenant, data, url, template, locale, request_id, labels, expires_in, member)
$$;

create or replace function sendledger.request_email_verification(
  key text, recipient text, tenant text default '', data jsonb default '{}', url text default null,
  template text default null, locale text default null, request_id text default null, labels jsonb default '{}',
  expires_in interval default null, member text default null
) returns uuid language sql security definer set search_path = pg_catalog, pg_temp as $$
  select sendledger.add_intent('verify_email',
    key collate "default", recipient, tenant, data, url, template, locale, request_id, labels, expires_in, member)
$$;

create or replace function sendledger.request_password_reset(
  key text, recipient text, tenant text default '', data jsonb default '{}', url text default null,
  template text default null, locale text default null, request_id text default null, labels jsonb default '{}',
  expires_in interval default null, member text default null
) returns uuid language sql security definer set search_path = pg_catalog, pg_temp as $$
  select sendledger.add_intent('reset_password',
    key collate "default", recipient, tenant, data, url, template, locale, request_id, labels, expires_in, member)
$$;
