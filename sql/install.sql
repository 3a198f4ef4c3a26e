-- Installs or upgrades sendledger in a database of the {environment} environment. Safe to repeat and to race.
do $install$
declare
  v_stamp text;
  v_function regprocedure;
begin
if current_setting('server_version_num')::integer < 150000 or current_setting('server_encoding') <> 'UTF8' then
  raise exception 'sendledger needs Postgres 15 or newer and a UTF8 database' using errcode = 'SL011';
end if;
perform pg_advisory_xact_lock(hashtext('sendledger.migrate'));
-- The app's writes queue up behind a lock that we wait for, so never wait long.
set local lock_timeout = '3s';
set local check_function_bodies = off;
set local client_min_messages = warning;
set local standard_conforming_strings = on;
if to_regnamespace('sendledger') is null then
  create schema sendledger;
end if;
create table if not exists sendledger.migrations (name text primary key, applied_at timestamptz not null default now());

{migrations}

insert into sendledger.installation (environment) values ('{environment}') on conflict do nothing;
select environment into v_stamp from sendledger.installation;
if v_stamp <> '{environment}' then
  raise exception 'this database is stamped %, but SENDLEDGER_ENV is {environment}', v_stamp
    using errcode = 'SL010', hint = 'Use that environment''s own database. For a restored copy, run: sendledger restamp';
end if;
-- A deploy that is rolled back must not put older functions over newer tables.
if exists (select from sendledger.migrations where name > '{latest}') then
  return;
end if;

{definitions}

-- A function's body is parsed in its caller's session, where a backslash may otherwise mean something else.
for v_function in select oid from pg_proc where pronamespace = 'sendledger'::regnamespace and prosecdef loop
  execute format('alter function %s set standard_conforming_strings = on', v_function);
end loop;

perform sendledger.push_templates($starter${starter_templates}$starter$, 'migrate');
end $install$;
