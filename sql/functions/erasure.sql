-- Erasing and exporting what is held about a person. Ids, hashes, the ledger, opt-outs and suppressions stay.

-- Takes the locks that erasing these events' mail needs, in the order that everything else takes them.
create or replace function sendledger.lock_events(p_ids uuid[]) returns void language plpgsql as $$
declare
  v_intents uuid[] := sendledger.intents_of(p_ids);
begin
  perform from sendledger.intents where id = any(v_intents) order by id for no key update;
  perform from sendledger.events where id = any(p_ids) order by id for no key update;
end $$;

create or replace function sendledger.blank_events(p_ids uuid[]) returns void language plpgsql as $$
begin
  perform sendledger.erase_intents(sendledger.intents_of(p_ids));
  update sendledger.events
  set key = null, request_id = null, data = null, attachments = null, holds_sensitive = false,
    blanked_at = coalesce(blanked_at, clock_timestamp())
  where id = any(p_ids) and data is not null;
end $$;

-- Says how many it stopped. One that is in doubt is still settled, and can never be sent again without its recipient.
create or replace function sendledger.blank_receipts(p_ids uuid[]) returns integer language plpgsql as $$
declare
  v_stopped integer := sendledger.stop(p_ids, 'cancelled', 'erased');
begin
  update sendledger.messages set recipient = null
  where id = any(array(
    select id from sendledger.messages where id = any(p_ids) and recipient is not null order by id for no key update));
  return v_stopped;
end $$;

create or replace function sendledger.is_awaited(p_event uuid) returns boolean language sql stable as $$
  select exists (select from sendledger.messages where event_id = p_event and final_state is null and recipient is not null)
$$;

-- One person, in the form that enqueue takes.
create or replace function sendledger.one_person(p_text text) returns text language plpgsql as $$
declare
  v_recipient text := sendledger.as_recipient(p_text);
begin
  if v_recipient is null or v_recipient !~ '^(member:|(verified|typed):.*[^@]@[^@])' or length(v_recipient) > 1000 then
    perform sendledger.refuse('SL040', 'that is not one person', 'Give an email address, or a member such as member:7.');
  end if;
  return v_recipient;
end $$;

-- The events whose key, request id or data holds one of these addresses. It reads every event that is not yet blanked.
create or replace function sendledger.events_mentioning(p_addresses text[], p_tenant text) returns uuid[]
language plpgsql stable set enable_seqscan = on set plan_cache_mode = force_custom_plan as $$
declare
  v_pattern text := sendledger.mention_pattern(p_addresses, null);
  v_likes text[] := array(
    select '%' || regexp_replace(lower(address collate "C"), '([\\%_])', '\\\1', 'g') || '%' from unnest(p_addresses) address);
begin
  if v_pattern is null then return '{}'; end if;
  return array(
    select id from (
      select id, jsonb_build_array(key, request_id, data) as held from sendledger.events
      where data is not null and (p_tenant is null or tenant = p_tenant)
        and lower(concat(key, ' ', request_id, ' ', data) collate "C") like any(v_likes)
      offset 0) e
    where sendledger.redact(held, v_pattern) <> held);
end $$;

-- Stops a person's mail and blanks it, in one tenant or, with null, in all. An event that others still wait for has the
-- person's addresses and names struck out now, and is blanked once those others have their mail.
create or replace function sendledger.erase(
  recipient text, tenant text default null, names text[] default '{}', search_other_mail boolean default true,
  author text default null
) returns table (receipts integer, stopped integer, events_blanked integer, events_redacted integer)
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_salt bytea := sendledger.salt();
  v_recipient text collate "default" := sendledger.one_person(recipient collate "default");
  v_aliases sendledger.alias[] := sendledger.aliases_of(v_recipient, tenant collate "default");
  v_fingerprints uuid[] := sendledger.addresses_of(v_aliases);
  v_receipts uuid[] := sendledger.receipts_of(v_aliases);
  v_events uuid[] := array(select distinct m.event_id from sendledger.messages m where m.id = any(v_receipts));
  -- An address that a member only typed may be someone else's, so it is not struck out of other mail.
  v_spellings text[] collate "default" := v_recipient || array(
    select distinct m.recipient from sendledger.messages m
    where m.id = any(v_receipts) and m.person = any(v_fingerprints) and m.recipient is not null);
  v_addresses text[] collate "default";
  v_pattern text collate "default";
  v_awaited uuid[];
begin
  -- A member's address is known only by its fingerprint, unless the app also put it in their mail's data.
  v_addresses := array(
    select address from unnest(v_spellings) spelling,
      unnest(array[sendledger.bare_address(sendledger.recipient_name(spelling)),
        btrim(coalesce(substring(spelling from '<([^<>]*)>[^<>]*$'), sendledger.recipient_name(spelling)))]) address
    where sendledger.recipient_kind(spelling) <> 'member' and address ~ '.@.'
    union
    select address from sendledger.events e,
      jsonb_path_query(jsonb_build_array(e.key, e.data), 'strict $.** ? (@ like_regex "@")') held,
      sendledger.addresses_in(held #>> '{}') address
    where e.id = any(v_events) and sendledger.fingerprint(v_salt, address) = any(v_fingerprints));
  v_pattern := sendledger.mention_pattern(
    v_addresses, names collate "default" || array(select sendledger.display_name(spelling) from unnest(v_spellings) spelling));
  if search_other_mail then v_events := v_events || sendledger.events_mentioning(v_addresses, tenant collate "default"); end if;

  perform sendledger.lock_events(v_events);
  receipts := (select count(*) from sendledger.messages m where m.id = any(v_receipts) and m.recipient is not null);
  stopped := sendledger.blank_receipts(v_receipts);
  v_events := array(select e.id from sendledger.events e where e.id = any(v_events) and e.data is not null);
  v_awaited := array(select id from unnest(v_events) id where sendledger.is_awaited(id));
  perform sendledger.blank_events(array(select unnest(v_events) except select unnest(v_awaited)));
  update sendledger.events e
  set key = null, request_id = null, blanked_at = coalesce(e.blanked_at, clock_timestamp()),
    data = sendledger.redact(e.data, v_pattern), attachments = sendledger.redact_filenames(e.attachments, v_pattern)
  where e.id = any(v_awaited);
  insert into sendledger.spared_events select unnest(v_awaited), 'erase', clock_timestamp() on conflict do nothing;
  delete from sendledger.confirmed_addresses c
  where c.fingerprint = any(v_fingerprints) and c.tenant = coalesce(erase.tenant collate "C", c.tenant);

  events_redacted := cardinality(v_awaited);
  events_blanked := cardinality(v_events) - events_redacted;
  insert into sendledger.entries (kind, author, facts)
  values ('person_erased', coalesce(author, session_user), jsonb_strip_nulls(jsonb_build_object(
    'person', sendledger.person(v_salt, v_recipient), 'tenant', tenant, 'receipts', receipts, 'stopped', stopped)));
  return next;
end $$;

-- Stops and blanks all of a tenant's mail, or that of `at_most` events: then call it again until `events_blanked` is fewer.
create or replace function sendledger.erase_tenant(tenant text, at_most integer default null, author text default null)
returns table (receipts integer, stopped integer, events_blanked integer, events_redacted integer)
language plpgsql security definer set search_path = pg_catalog, pg_temp set jit = off as $$
declare
  v_events uuid[];
  v_receipts uuid[];
begin
  if coalesce(tenant collate "default", '') !~ '\S' then
    perform sendledger.refuse('SL040', 'tenant must not be empty', 'Name the tenant whose mail is to be erased.');
  end if;
  v_events := array(
    select e.id from sendledger.events e
    where e.tenant = erase_tenant.tenant collate "C" and (e.data is not null or exists (
      select from sendledger.messages m where m.event_id = e.id and m.recipient is not null offset 0))
    limit at_most);
  perform sendledger.lock_events(v_events);
  receipts := 0;
  stopped := 0;
  -- A group that was being expanded meanwhile has added receipts, so look again until none is new.
  loop
    v_receipts := array(select m.id from sendledger.messages m where m.event_id = any(v_events) and m.recipient is not null);
    exit when v_receipts = '{}';
    receipts := receipts + cardinality(v_receipts);
    stopped := stopped + sendledger.blank_receipts(v_receipts);
  end loop;
  perform sendledger.blank_events(v_events);
  delete from sendledger.brands b where b.tenant = erase_tenant.tenant collate "C";
  delete from sendledger.confirmed_addresses c where c.tenant = erase_tenant.tenant collate "C";

  events_blanked := cardinality(v_events);
  events_redacted := 0;
  insert into sendledger.entries (kind, author, facts)
  values ('tenant_erased', coalesce(author, session_user),
    jsonb_build_object('tenant', tenant, 'receipts', receipts, 'stopped', stopped));
  return next;
end $$;

-- All that is held about a person, without sensitive fields and without the bytes of attachments.
create or replace function sendledger.export(recipient text, tenant text default null, author text default null) returns json
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_recipient text collate "default" := sendledger.one_person(recipient collate "default");
  v_aliases sendledger.alias[] := sendledger.aliases_of(v_recipient, tenant collate "default");
  v_receipts uuid[] := sendledger.receipts_of(v_aliases);
begin
  insert into sendledger.entries (kind, author, facts)
  values ('person_exported', coalesce(author, session_user),
    jsonb_build_object('person', sendledger.person(sendledger.salt(), v_recipient), 'receipts', cardinality(v_receipts)));
  return (sendledger.standing(v_aliases)::jsonb || jsonb_build_object(
    'recipient', v_recipient,
    'confirmations', (
      select coalesce(jsonb_agg(jsonb_build_object('tenant', c.tenant, 'confirmed_at', c.confirmed_at)), '[]')
      from sendledger.confirmed_addresses c
      where c.fingerprint = any(sendledger.addresses_of(v_aliases)) and c.tenant = coalesce(export.tenant collate "C", c.tenant)),
    'messages', (
      select coalesce(jsonb_agg(to_jsonb(r) || jsonb_build_object(
        'locale', e.locale,
        'data', e.data - array(
          select jsonb_array_elements_text(v.source->'sensitive') from sendledger.template_versions v where v.id = e.version_id),
        'attachments', jsonb_path_query_array(e.attachments, '$[*].filename'),
        'link', (
          select jsonb_build_object('purpose', i.purpose, 'state', i.state, 'member', i.member, 'labels', i.labels,
            'redeemed_at', i.redeemed_at)
          from sendledger.intent_status i where i.id = e.intent_id),
        'ledger', (
          select jsonb_agg(jsonb_build_object('at', l.at, 'kind', l.kind, 'reason', l.reason) order by l.at)
          from sendledger.ledger l where l.receipt_id = r.id)) order by r.id), '[]')
      from unnest(v_receipts) wanted (id),
        lateral (select * from sendledger.receipts where id = wanted.id limit 1) r,
        lateral (select * from sendledger.events where id = r.event_id limit 1) e)))::json;
end $$;
