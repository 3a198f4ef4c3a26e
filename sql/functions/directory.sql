-- The SQL directory. These run with the caller's rights, so the app's functions never run as this schema's owner.
-- A table that the app has locked counts as unreadable, or the rest of the batch would wait with it.

create or replace function sendledger.read_members(p_tenant text, p_ids text[]) returns json
language plpgsql set lock_timeout = '1s' as $$
begin
  return (
    select coalesce(json_object_agg(
      id, json_build_object('address', email::text, 'name', coalesce(name::text, ''), 'locale', locale::text)), '{}')
    from public.sendledger_members(p_tenant, p_ids) as member (id, email, name, locale) where id is not null);
end $$;

create or replace function sendledger.read_group(p_tenant text, p_name text, p_after text, p_limit integer) returns text[]
language plpgsql set lock_timeout = '1s' as $$
begin
  return array(
    select distinct id::text collate "C" from public.sendledger_group(p_tenant, p_name) as member (id)
    where id::text collate "C" > coalesce(p_after, '') order by 1 limit p_limit);
end $$;
