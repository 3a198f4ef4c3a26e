-- The facts that `doctor` judges.

create or replace function sendledger.examine_schema() returns json
language sql security definer set search_path = pg_catalog, pg_temp as $$
  select json_build_object('environment', environment, 'migrations', array(select name from sendledger.migrations order by 1))
  from sendledger.installation
$$;

-- What anyone but an object's owner may do in this schema. `is_ours` is for our roles, and for everyone.
create or replace function sendledger.current_grants() returns table (privilege text, is_ours boolean) language sql stable as $$
  select format('%s on %s to %s', lower(acl.privilege_type), object.name, coalesce(role.rolname, 'public')),
    coalesce(role.rolname ~ '^sendledger_(app|sender|reconcile|links|feedback|operator|support)$', true)
  from (
    select 'schema sendledger', nspowner, nspacl from pg_namespace where nspname = 'sendledger'
    union all
    select relname::text, relowner, relacl from pg_class where relnamespace = 'sendledger'::regnamespace
    union all
    select proname::text, proowner, coalesce(proacl, acldefault('f', proowner))
    from pg_proc where pronamespace = 'sendledger'::regnamespace
  ) object (name, owner, list)
  cross join aclexplode(object.list) acl
  left join pg_roles role on role.oid = acl.grantee
  where acl.grantee <> object.owner
$$;

create or replace function sendledger.examine_grants() returns json
language sql security definer set search_path = pg_catalog, pg_temp as $$
  select json_build_object(
    'missing', array(
      select privilege from sendledger.migrated_grants except select privilege from sendledger.current_grants() order by 1),
    'extra', array(
      select privilege from sendledger.current_grants() where is_ours
      except select privilege from sendledger.migrated_grants order by 1),
    'others', array(select privilege from sendledger.current_grants() where not is_ours order by 1))
$$;

-- The app's functions are looked up, never run: here they would run as this schema's owner.
create or replace function sendledger.examine_directory() returns json
language sql security definer set search_path = pg_catalog, pg_temp as $$
  select json_build_object(
    'functions', (
      select json_agg(json_build_object(
        'name', wanted.signature,
        'exists', p.oid is not null,
        'is_granted', coalesce(
          has_function_privilege('sendledger_sender', p.oid, 'execute')
            and has_schema_privilege('sendledger_sender', 'public', 'usage'), false),
        'is_definer', coalesce(p.prosecdef, false),
        'has_its_columns', wanted.columns <= greatest(1,
          (select count(*) from unnest(p.proargmodes) mode where mode in ('t', 'o')),
          (select relnatts from pg_class where reltype = p.prorettype))))
      from (values ('public.sendledger_members(text, text[])', 4), ('public.sendledger_group(text, text)', 1))
        wanted (signature, columns)
      left join pg_proc p on p.oid = to_regprocedure(wanted.signature)),
    'is_holding_mail', exists (
      select from sendledger.entries n
      where kind not in ('accepted', 'sent', 'delivered') and at > now() - interval '1 hour' and reason = 'directory_unreadable'
        and exists (select from sendledger.queue q where q.id = n.receipt_id and q.reason = 'directory_unreadable' offset 0)))
$$;

create or replace function sendledger.examine_traffic() returns json
language sql security definer set search_path = pg_catalog, pg_temp as $$
  select json_build_object(
    'paused', (select paused from sendledger.installation),
    'has_topics', exists (select from sendledger.templates where topic is not null),
    'has_purposes', exists (select from sendledger.templates where purpose is not null),
    'silent_for', (
      select coalesce(json_object_agg(kind, seconds), '{}')
      from (select kind, date_part('epoch', now() - max(seen_at)) as seconds from sendledger.heartbeats group by 1) latest),
    'accounts', (
      select coalesce(json_object_agg(name, json_build_object(
        'pause_reason', case when paused_by_operator then 'by_operator' else pause_reason end,
        'was_heard', heard_until > '-infinity',
        -- `heard_until` moves in steps of a second.
        'unheard_for', (
          select date_part('epoch', now() - attempted_at) from sendledger.batches
          where account = a.name and witness_receipt is not null and attempted_at > a.heard_until + interval '1 second'
          order by attempted_at limit 1))), '{}')
      from sendledger.accounts a))
$$;
