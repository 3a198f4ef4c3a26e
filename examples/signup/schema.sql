create table users (
  id bigint primary key generated always as identity,
  signup_key text not null unique,  -- the Idempotency-Key of the request that made the row
  email text not null,
  password_hash text not null,
  verified_at timestamptz
);
create unique index on users (lower(email));
