-- Addresses that get no mail. Only their fingerprints are kept.

-- A complaint still lets requested links through, so it never replaces a reason that stops everything.
create or replace function sendledger.suppression_weight(p_reason text) returns integer language sql immutable as $$
  select array_position(array['complained', 'manual', 'bounced'], p_reason)
$$;

-- Counts the addresses that were free before, or held for a lighter reason. A lift that this ends stays in the ledger.
create or replace function sendledger.suppress(
  p_fingerprints uuid[], p_reason text, p_receipt uuid default null, p_author text default null
) returns integer language plpgsql as $$
declare
  v_count integer;
begin
  insert into sendledger.entries (kind, reason, author, facts)
  select 'suppression_renewed', p_reason, p_author, jsonb_build_object('fingerprint', fingerprint, 'let_through', let_through)
  from sendledger.suppressions where fingerprint = any(p_fingerprints) and lifted_at is not null;
  insert into sendledger.suppressions as s (fingerprint, reason, receipt_id, author)
  select distinct fingerprint, p_reason, p_receipt, p_author from unnest(p_fingerprints) fingerprint order by 1
  on conflict (fingerprint) do update
  set (reason, created_at, receipt_id, author, lifted_at, lifted_by, lift_policy, let_through) =
    (p_reason, excluded.created_at, p_receipt, p_author, null, null, null, null)
  where s.lifted_at is not null or sendledger.suppression_weight(p_reason) > sendledger.suppression_weight(s.reason);
  get diagnostics v_count = row_count;
  return v_count;
end $$;
