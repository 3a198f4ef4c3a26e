-- Queueing, inside the app's transaction. Only a malformed call raises; bad data fails its own receipt later.

create or replace function sendledger.refuse(p_sqlstate text, p_message text, p_hint text) returns void
language plpgsql as $$
begin
  raise exception using errcode = p_sqlstate, message = p_message, hint = p_hint;
end $$;

create or replace function sendledger.check_event(
  p_key text, p_tenant text, p_recipients text[], p_data jsonb, p_data_size integer, p_attachments_size integer,
  p_longest_label integer
) returns void language plpgsql as $$
declare
  v_recipient text;
begin
  if p_key is null or p_key = '' or p_tenant is null then
    perform sendledger.refuse('SL002', 'key must not be empty, and tenant must not be null',
      'Use a key that names what happened, such as invoice:42.');
  elsif jsonb_typeof(p_data) <> 'object' then
    perform sendledger.refuse('SL002', 'data must be a JSON object, not ' || jsonb_typeof(p_data),
      'Pass the template''s variables, such as {"total": "49.00 EUR"}.');
  elsif length(p_key) > 1000 then
    perform sendledger.refuse('SL004', 'key is longer than 1000 characters', 'Build it from ids, not from content.');
  elsif p_longest_label > 200 then
    perform sendledger.refuse('SL004', 'tenant, locale, request_id or collapse_key is longer than 200 characters',
      'Shorten it.');
  elsif cardinality(p_recipients) > 10000 then
    perform sendledger.refuse('SL004', 'more than 10000 recipients in one call', 'Send to a group: instead.');
  elsif p_data_size > 262144 then
    perform sendledger.refuse('SL004', format('data is %s bytes, over the limit of 262144', p_data_size),
      'Link to large content, or attach it from S3.');
  elsif p_attachments_size > 1500000 then
    perform sendledger.refuse('SL004', 'inline attachments are over the limit of 1 MB', 'Attach them from S3.');
  elsif jsonb_path_exists(p_data, 'strict $.**{33}') then
    perform sendledger.refuse('SL004', 'data is nested more than 32 deep', 'Pass only what the template uses.');
  end if;
  foreach v_recipient in array p_recipients loop
    if strpos(v_recipient, ':') = 0
      or sendledger.recipient_kind(v_recipient) not in ('member', 'group', 'verified', 'typed', 'chat', 'nobody') then
      perform sendledger.refuse('SL002', 'a recipient does not say what kind it is',
        'Start each with member:, group:, verified:, typed: or chat:.');
    end if;
  end loop;
end $$;

create or replace function sendledger.due_time(
  p_send_at timestamptz, p_local_time time, p_time_zone text, p_local_date date, p_now timestamptz
) returns timestamptz language plpgsql as $$
begin
  if p_send_at is not null and num_nonnulls(p_local_time, p_time_zone, p_local_date) > 0 then
    perform sendledger.refuse('SL003', 'send_at cannot be combined with a local time', 'Give one or the other.');
  elsif coalesce(p_send_at, p_local_date) not between '1000-01-01' and '9000-01-01' then
    perform sendledger.refuse('SL003', format('"%s" is not a time to send at', concat(p_send_at, p_local_date)),
      'Give a real date.');
  elsif p_send_at is not null then
    return p_send_at;
  elsif p_local_time is null or p_time_zone is null then
    perform sendledger.refuse('SL003', 'local_time and time_zone go together: there is no default zone',
      'For example: local_time => ''09:00'', time_zone => ''Europe/Lisbon''.');
  end if;
  return sendledger.local_instant(p_local_time, p_time_zone, p_local_date, p_now);
end $$;

-- Gives each recipient a receipt and a place in the queue, unless the event already has one for them.
create or replace function sendledger.add_receipts(
  p_event sendledger.events, p_recipients text[], p_via_group boolean, p_salt bytea, p_now timestamptz
) returns void language plpgsql as $$
declare
  v_recipient text;
  v_kind text;
  v_person uuid;
  v_id uuid;
  v_collapse_hash uuid;
  v_collapse_due_at timestamptz;
  v_batch_cap smallint;
  v_ordered boolean;
  v_channel text;
  v_due_at timestamptz := greatest(p_event.send_at, p_now);
  v_stage text := case when v_due_at > p_now then 'waiting' else 'ready' end;
begin
  -- Expressions stay out of the statements: there they would be set up afresh for every row.
  foreach v_recipient in array p_recipients loop
    -- Merely cut short, it could become someone else's address.
    if length(v_recipient) > 1000 then v_recipient := left(v_recipient, 999) || '@'; end if;
    v_kind := sendledger.recipient_kind(v_recipient);
    v_person := sendledger.person(p_salt, v_recipient);
    v_id := sendledger.new_id(p_now);
    if p_event.collapse_hash is not null then
      v_collapse_hash := sendledger.hash(uuid_send(p_event.collapse_hash), v_person::text);
      v_collapse_due_at := p_event.send_at;
    end if;
    insert into sendledger.messages
      (id, event_id, person, kind, recipient, via_group, intent_id, collapse_hash, collapse_due_at)
    values (v_id, p_event.id, v_person, v_kind, v_recipient, p_via_group, p_event.intent_id, v_collapse_hash, v_collapse_due_at)
    on conflict on constraint messages_once do nothing;
    continue when not found;

    v_batch_cap := case when v_kind = 'group' then 1 else p_event.batch_cap end;
    v_ordered := v_kind <> 'group' and (p_event.follows is not null or p_event.collapse_hash is not null);
    v_channel := case when v_kind = 'chat' then 'chat' else 'email' end;
    insert into sendledger.queue (id, due_at, expires_at, priority, batch_cap, ordered, stage, channel, tenant)
    values (v_id, v_due_at, p_event.expires_at, p_event.priority, v_batch_cap, v_ordered, v_stage, v_channel, p_event.tenant);
  end loop;
end $$;

-- The id of the event that already has this key, or null if a cancellation has just freed it.
create or replace function sendledger.repeated_event(p_again sendledger.events, p_sensitive text[]) returns uuid
language plpgsql as $$
declare
  v_first sendledger.events;
begin
  select * into v_first from sendledger.events
  where key_hash = p_again.key_hash and tenant = p_again.tenant and template = p_again.template
    and key_freed_at = 'infinity';
  if v_first.recipients_hash <> p_again.recipients_hash or v_first.data is not null and
    (v_first.data - p_sensitive, v_first.locale, v_first.attachments)
      is distinct from (p_again.data - p_sensitive, p_again.locale, p_again.attachments) then
    insert into sendledger.entries (kind, event_id) values ('key_conflict', v_first.id);
  end if;
  return v_first.id;
end $$;

-- What enqueue and the requests for credential links share. Only the latter give an intent and its purpose.
create or replace function sendledger.add_event(
  p_key text, p_template text, p_recipients text[], p_data jsonb, p_tenant text, p_locale text, p_request_id text,
  p_expires_in interval, p_send_at timestamptz default null, p_follows text default null,
  p_collapse_key text default null, p_collapse_interval interval default null, p_attachments jsonb default null,
  p_intent_id uuid default null, p_purpose text default null
) returns uuid language plpgsql as $$
declare
  -- Anything longer means "never", and could overflow a timestamp in the middle of a claim.
  c_longest constant interval := '100 years';
  v_now timestamptz := clock_timestamp();
  v_recipients text[] := coalesce(nullif(p_recipients, '{}'), '{null}');
  v_data jsonb := coalesce(p_data, '{}');
  v_data_size integer := octet_length(v_data::text);
  v_attachments_size integer := coalesce(octet_length(p_attachments::text), 0);
  v_template record;
  v_event sendledger.events;
  v_id uuid;
begin
  select t.*, (select salt from sendledger.installation where only_row),
    (select max(b.id) from sendledger.brands b where b.tenant = p_tenant) as brand_id
  into v_template from sendledger.templates t where t.name = p_template;
  if not found then
    perform sendledger.refuse('SL001', format('no template is named "%s"', left(p_template, 200)),
      'Run: sendledger templates push DIR');
  elsif v_template.purpose is distinct from p_purpose then
    perform sendledger.refuse('SL005', format('template "%s" is for %s, not for %s', p_template,
      coalesce(v_template.purpose, 'ordinary mail'), coalesce(p_purpose, 'ordinary mail')),
      'A credential link goes only into a template whose template.toml declares that purpose.');
  elsif p_expires_in <= '0' or p_collapse_interval <= '0' then
    perform sendledger.refuse('SL003', format('"%s" is not a positive interval', least(p_expires_in, p_collapse_interval)),
      'For example: expires_in => ''30 minutes''.');
  elsif p_attachments @? 'strict $.**{33}' then
    perform sendledger.refuse('SL004', 'attachments is nested more than 32 deep', 'Pass a list of files.');
  elsif p_follows is not null then
    if p_follows = p_template or not exists (select from sendledger.templates where name = p_follows) then
      perform sendledger.refuse('SL001', format('follows names "%s", which is not another template', left(p_follows, 200)),
        'Give the template of the earlier event with this key.');
    end if;
  end if;
  perform sendledger.check_event(p_key, p_tenant, v_recipients, v_data, v_data_size, v_attachments_size,
    greatest(length(p_tenant), length(p_locale), length(p_request_id), length(p_collapse_key)));

  v_event.id := sendledger.new_id(v_now);
  v_event.key := p_key;
  v_event.key_hash := sendledger.hash(v_template.salt, p_key);
  v_event.key_freed_at := 'infinity';
  v_event.tenant := p_tenant;
  v_event.template := p_template;
  v_event.version_id := v_template.version_id;
  v_event.brand_id := v_template.brand_id;
  v_event.topic := v_template.topic;
  v_event.priority := v_template.priority;
  v_event.created_at := v_now;
  v_event.send_at := coalesce(p_send_at, v_now);
  v_event.expires_at := v_event.send_at + least(coalesce(p_expires_in, v_template.expires_in, '72 hours'), c_longest);
  v_event.recipients_hash := hash_array_extended(v_recipients, hashtextextended(encode(v_template.salt, 'hex'), 0));
  v_event.data := v_data;
  v_event.attachments := nullif(p_attachments, '[]');
  v_event.holds_sensitive := v_data ?| v_template.sensitive;
  -- A batch holds about 4 MB of content. Files in S3 are of unknown size, so their message goes alone.
  v_event.batch_cap := case when p_attachments @? '$.bucket' then 1
    else greatest(1, least(500, 4000000 / (v_data_size + v_attachments_size + v_template.size))) end;
  v_event.locale := p_locale;
  v_event.request_id := p_request_id;
  v_event.intent_id := p_intent_id;
  v_event.follows := p_follows;
  if p_collapse_key is not null then
    v_event.collapse_hash := sendledger.hash(v_template.salt, jsonb_build_array(p_tenant, p_collapse_key)::text);
    v_event.collapse_interval := least(coalesce(p_collapse_interval, v_template.collapse_interval, '5 minutes'), c_longest);
  end if;

  loop
    insert into sendledger.events values (v_event.*) on conflict on constraint events_key do nothing;
    exit when found;
    v_id := sendledger.repeated_event(v_event, v_template.sensitive);
    if v_id is not null then return v_id; end if;
  end loop;
  perform sendledger.add_receipts(v_event, v_recipients, false, v_template.salt, v_now);
  return v_event.id;
end $$;

create or replace function sendledger.enqueue(
  key text, template text, recipients text[], data jsonb default '{}', tenant text default '',
  locale text default null, request_id text default null, expires_in interval default null, follows text default null,
  send_at timestamptz default null, local_time time default null, time_zone text default null,
  local_date date default null, collapse_key text default null, collapse_interval interval default null,
  attachments jsonb default null
) returns uuid language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  -- An argument from a column brings that column's collation, which would reach every comparison from here on.
  return sendledger.add_event(key collate "default", template, recipients, data, tenant, locale, request_id, expires_in,
    case when num_nonnulls(send_at, local_time, time_zone, local_date) > 0
      then sendledger.due_time(send_at, local_time, time_zone collate "default", local_date, clock_timestamp()) end,
    follows, collapse_key, collapse_interval, attachments);
end $$;
