-- Finding receipts, and all that is known about them. Nothing here gives out an event's data.

-- A recipient as someone would type it, in the form that enqueue takes. Null if it is not one.
create or replace function sendledger.as_recipient(p_text text) returns text language sql immutable as $$
  select case
    when typed ~* '^(member|group|verified|typed|chat):\s*\S' then
      lower(sendledger.recipient_kind(typed)) || ':' || btrim(sendledger.recipient_name(typed))
    when strpos(typed, '@') > 0 then 'verified:' || regexp_replace(typed, '^mailto:', '', 'i')
  end
  from btrim(p_text, E' \t\r\n') typed
$$;

-- Those of these receipts that belong to a tenant, newest first. Null is every tenant, or no limit.
create or replace function sendledger.newest_receipts(p_ids uuid[], p_tenant text, p_limit integer) returns uuid[]
language sql stable as $$
  select array(
    select given.id from (select distinct id from unnest(p_ids) id where id is not null order by id desc) given
    where p_tenant is null or p_tenant = (
      select tenant from sendledger.events where id = (select event_id from sendledger.messages where id = given.id))
    order by given.id desc limit p_limit)
$$;

create or replace function sendledger.alias_of(p_person uuid, p_is_address boolean, p_tenant text, p_depth integer)
returns sendledger.alias language sql stable as $$
  select p_person, p_is_address, p_tenant,
    sendledger.newest_receipts(array(select id from sendledger.messages where person = p_person), p_tenant, p_depth)
$$;

-- Everyone that a recipient is known to be. A member is also the addresses that their mail has gone to, and an address
-- is also the members whose latest mail went to it. Each is judged by their newest `p_depth` receipts, or by all.
create or replace function sendledger.aliases_of(p_recipient text, p_tenant text, p_depth integer default null)
returns sendledger.alias[] language plpgsql stable as $$
declare
  v_kind text := sendledger.recipient_kind(p_recipient);
  v_self sendledger.alias;
  v_others sendledger.alias[];
  v_looked_up uuid[];
begin
  if p_recipient is null then return '{}'; end if;
  v_self := sendledger.alias_of(
    sendledger.person(sendledger.salt(), p_recipient), v_kind in ('verified', 'typed'), p_tenant, p_depth);
  if v_kind = 'member' then
    v_others := array(
      select sendledger.alias_of(fingerprint, true, p_tenant, p_depth)
      from (select distinct fingerprint from sendledger.attempts where receipt_id = any(v_self.receipts)) mailed
      where fingerprint is not null);
    -- Links that they asked to have sent to an address they typed.
    v_self.receipts := v_self.receipts || sendledger.newest_receipts(
      array(select receipt_id from sendledger.intents where member_person = v_self.person), p_tenant, p_depth);
  elsif v_self.is_address then
    v_looked_up := sendledger.newest_receipts(
      array(select receipt_id from sendledger.attempts where looked_up and fingerprint = v_self.person), p_tenant, p_depth);
    v_self.receipts := v_self.receipts || v_looked_up;
    v_others := array(
      select member from (
        select distinct m.person, (select tenant collate "default" from sendledger.events where id = m.event_id) as tenant
        from sendledger.messages m where m.id = any(v_looked_up)
      ) mailed, sendledger.alias_of(mailed.person, false, mailed.tenant, p_depth) member
      where v_self.person = (
        select fingerprint from sendledger.attempts where receipt_id = any(member.receipts) order by at desc limit 1));
  end if;
  return v_self || v_others;
end $$;

create or replace function sendledger.receipts_of(p_aliases sendledger.alias[]) returns uuid[] language sql immutable as $$
  select array(select distinct unnest(receipts) from unnest(p_aliases))
$$;

create or replace function sendledger.addresses_of(p_aliases sendledger.alias[]) returns uuid[] language sql immutable as $$
  select array(select person from unnest(p_aliases) where is_address)
$$;

create or replace function sendledger.as_id(p_text text) returns uuid language sql immutable as $$
  select case when p_text ~* '^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$' then p_text::uuid end
$$;

-- The receipts that a recipient, key, request id, provider's message id or any id of ours leads to, newest first.
create or replace function sendledger.find_receipts(
  p_query text, p_tenant text, p_limit integer, out ids uuid[], out aliases sendledger.alias[]
) language plpgsql stable as $$
declare
  v_query text := btrim(p_query, E' \t\r\n');
  v_id uuid := sendledger.as_id(v_query);
  v_keys uuid[] := array[sendledger.hash(sendledger.salt(), p_query), sendledger.hash(sendledger.salt(), v_query)];
  v_ids uuid[];
begin
  if coalesce(v_query, '') = '' then
    perform sendledger.refuse('SL040', 'there is nothing to look for',
      'Give an address, a member such as member:7, a key, a request id or a message id.');
  elsif length(p_query) > 1000 then
    perform sendledger.refuse('SL004', 'that is longer than 1000 characters, which no address, key or id is',
      'Check what you pasted.');
  end if;
  v_ids := array(
    select m.id from (
      select id from sendledger.events where key_hash = any(v_keys)
      union all select id from sendledger.events where request_id = v_query
      union all select v_id
      union all select event_id from sendledger.intents where id = v_id
    ) e, lateral (select id from sendledger.messages where event_id = e.id offset 0) m
    union all select id from sendledger.messages where id = v_id
    union all select receipt_id from sendledger.support_cases where id = v_id
    union all select receipt_id from sendledger.entries where provider_message_id in (v_query, v_id::text));
  aliases := sendledger.aliases_of(sendledger.as_recipient(p_query), p_tenant, p_limit + 500);
  ids := sendledger.newest_receipts(v_ids || sendledger.receipts_of(aliases), p_tenant, p_limit);
end $$;

-- These receipts, in this order, each with its part of the ledger if `p_with_steps`.
create or replace function sendledger.stories(p_ids uuid[], p_with_steps boolean) returns json
language sql stable as $$
  select coalesce(json_agg(story order by story.place), '[]') from (
    select wanted.place, r.id, r.event_id, r.tenant, r.key, r.template, r.request_id, r.recipient, r.state,
      r.reason_code as reason, coalesce(m.detail, q.detail) as detail, r.delivery, r.provider, r.provider_message_id,
      r.redirected, r.created_at, r.send_at, r.expires_at, r.finished_at, m.kind, m.intent_id, e.topic,
      q.attempted_in is not null as in_doubt, case when q.stage = 'waiting' then q.due_at end as next_try_at,
      sendledger.retry_verdict(m, e, false) as retry,
      case when p_with_steps then (
        select coalesce(json_agg(step order by step.at, step.place), '[]') from (
          select at, 0::bigint as place, 'attempted' as kind, null as reason, null as code, null as author, account, redirected
          from sendledger.attempts where receipt_id = m.id
          union all
          select at, id, kind, reason, code, author, null, false from sendledger.entries where receipt_id = m.id
          union all
          select at, id, kind, reason, code, author, null, false from sendledger.entries
          where event_id = m.event_id and receipt_id is null
          order by 1 desc, 2 desc limit 200) step) else '[]' end as steps
    from unnest(p_ids) with ordinality wanted (id, place)
    cross join lateral (select * from sendledger.receipts where id = wanted.id limit 1) r
    cross join lateral (select * from sendledger.messages where id = wanted.id limit 1) m
    cross join lateral (select * from sendledger.events where id = m.event_id limit 1) e
    left join lateral (select * from sendledger.queue where id = wanted.id limit 1) q on true
  ) story
$$;

-- What stops mail to this person, whatever the message.
create or replace function sendledger.standing(p_aliases sendledger.alias[]) returns json language sql stable as $$
  select json_build_object(
    'suppressions', (
      select coalesce(json_agg(s), '[]') from (
        select reason, created_at, lifted_at from sendledger.suppressions
        where fingerprint = any(sendledger.addresses_of(p_aliases))) s),
    'opt_outs', (
      select coalesce(json_agg(o order by o.tenant, o.topic), '[]') from (
        select distinct o.tenant, o.topic, o.created_at from unnest(p_aliases) who,
          lateral (select * from sendledger.opt_outs where person = who.person offset 0) o
        where o.tenant = coalesce(who.tenant, o.tenant)) o))
$$;

create or replace function sendledger.look_up(p_query text, p_tenant text default null, p_limit integer default 10)
returns json language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
declare
  v_found record := sendledger.find_receipts(p_query, p_tenant, p_limit + 1);
begin
  return json_build_object(
    'receipts', sendledger.stories(v_found.ids[:p_limit], true),
    'more', cardinality(v_found.ids) > p_limit,
    'standing', sendledger.standing(v_found.aliases),
    'sending', sendledger.sending_status());
end $$;

-- Receipts by id, for mail that the provider or an inbox holds.
create or replace function sendledger.receipts_by_id(p_ids uuid[]) returns json
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
  select sendledger.stories(p_ids, false)
$$;

create or replace function sendledger.recent_receipts(p_before uuid, p_limit integer) returns json
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
  select sendledger.stories(array(
    select id from sendledger.messages
    where id < coalesce(p_before, 'ffffffff-ffff-ffff-ffff-ffffffffffff') and kind <> 'probe'
    order by id desc limit p_limit), false)
$$;

-- The open support cases, oldest first, or the closed ones, newest first.
create or replace function sendledger.list_cases(p_open boolean, p_limit integer) returns json
language sql stable security definer set search_path = pg_catalog, pg_temp set jit = off as $$
  select coalesce(json_agg(listed order by listed.place), '[]') from (
    select wanted.place, c.*, (select recipient from sendledger.messages where id = c.receipt_id)
    from unnest(case when p_open
      then array(select id from sendledger.cases where closed_at is null order by opened_at limit p_limit)
      else array(select id from sendledger.cases where closed_at is not null order by id desc limit p_limit) end
    ) with ordinality wanted (id, place), lateral (select * from sendledger.support_cases where id = wanted.id limit 1) c
  ) listed
$$;
