-- Operators' switches. Each act is in the ledger with its author.

-- Pauses or resumes one provider, one tenant or, given neither, all sending. Says whether that changed anything.
create or replace function sendledger.set_paused(p_paused boolean, p_provider text, p_tenant text, p_author text)
returns boolean language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  if p_provider is not null and p_tenant is not null then
    perform sendledger.refuse('SL040', 'a pause is for a provider or for a tenant, not for both', 'Give one of them.');
  elsif p_provider is not null then
    if p_paused and not exists (select from sendledger.accounts where split_part(name, '/', 1) = p_provider) then
      perform sendledger.add_account(p_provider);
    end if;
    -- Only a probe ends a pause that the provider's own trouble began, so resuming asks for one.
    update sendledger.accounts
    set paused_by_operator = p_paused,
      probe_due_at = case when not p_paused and paused_at is not null then clock_timestamp() else probe_due_at end
    where split_part(name, '/', 1) = p_provider and (paused_by_operator <> p_paused or not p_paused and paused_at is not null);
  elsif p_tenant is not null then
    if not exists (select from sendledger.paused_tenants where tenant = p_tenant) then
      perform sendledger.check_tenant(p_tenant);
    end if;
    if p_paused then
      insert into sendledger.paused_tenants values (p_tenant) on conflict do nothing;
    else
      delete from sendledger.paused_tenants where tenant = p_tenant;
    end if;
  else
    update sendledger.installation set paused = p_paused where paused <> p_paused;
  end if;
  if not found then return false; end if;
  insert into sendledger.entries (kind, author, facts)
  values (case when p_paused then 'paused' else 'resumed' end, p_author,
    jsonb_strip_nulls(jsonb_build_object('provider', p_provider, 'tenant', p_tenant)));
  return true;
end $$;

-- Catches a mistyped tenant, which would otherwise look like an act that worked.
create or replace function sendledger.check_tenant(p_tenant text) returns void
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
  if not exists (select from sendledger.brands where tenant = p_tenant)
    and not exists (select from sendledger.events where tenant = p_tenant) then
    perform sendledger.refuse('SL041', format('no tenant named "%s" has queued any mail', left(p_tenant, 200)),
      'Check its spelling and letter case.');
  end if;
end $$;
