-- One row per Idempotency-Key of the REST API. It goes when its event does.
create table sendledger.api_requests (
  key_hash uuid primary key,                  -- of the kind of resource, the tenant and the key
  digest uuid not null,                       -- of the body, under a secret that the database never sees
  event_id uuid references sendledger.events on delete cascade  -- set before the request commits
);
create index api_requests_event on sendledger.api_requests (event_id);
