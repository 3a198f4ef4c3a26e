-- What sending needs from an intent.

create or replace function sendledger.describe_intent(p_id uuid) returns json language sql stable as $$
  select json_build_object('nonce', coalesce(nonce::text, ''), 'purpose', purpose, 'url', url, 'token_hash', token_hash)
  from sendledger.intents where id = p_id
$$;

-- Commits the token's hash and the address at the first attempt. Answers why the mail may not go, or null.
create or replace function sendledger.admit_intent(p_id uuid, p_fingerprint uuid, p_token_hash text) returns text
language sql as $$
  update sendledger.intents
  set token_hash = coalesce(token_hash, p_token_hash), fingerprint = coalesce(fingerprint, p_fingerprint)
  where id = p_id
  returning case when fingerprint <> p_fingerprint then 'address_changed' when token_hash <> p_token_hash then 'secret_changed' end
$$;
