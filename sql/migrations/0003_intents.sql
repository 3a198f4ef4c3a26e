-- One row per request for a credential link.
create table sendledger.intents (
  id uuid primary key,
  purpose text not null check (purpose in ('confirm_address', 'verify_email', 'reset_password')),
  url text,                                   -- the app's own page, with `{token}` in it
  nonce uuid,
  token_hash text,
  fingerprint uuid
);
