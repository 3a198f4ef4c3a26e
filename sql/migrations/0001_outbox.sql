-- The outbox. Every table is private: roles reach it through functions and views.
-- There are no foreign keys, because each would add a locking look-up to every message written.
-- Hashes are salted SHA-256 cut to 128 bits and stored as uuid.

create table sendledger.installation (
  only_row boolean primary key default true check (only_row),
  environment text not null check (environment in ('development', 'staging', 'production')),
  salt bytea not null default sha256((gen_random_uuid()::text || gen_random_uuid()::text)::bytea),
  paused boolean not null default false
);

create table sendledger.template_versions (
  id integer primary key generated always as identity,
  name text not null,
  version integer not null,
  source jsonb not null,
  created_at timestamptz not null default now(),
  unique (name, version)
);

-- The current version of each template, with the settings that enqueue needs copied out of its source.
create table sendledger.templates (
  name text primary key,
  version_id integer not null,
  priority smallint not null,
  topic text,
  purpose text,
  expires_in interval,
  collapse_interval interval,
  sensitive text[] not null,
  size integer not null
);

-- Rows are never changed, so that an event can pin the brand it was queued under.
create table sendledger.brands (
  id integer primary key generated always as identity,
  tenant text not null,
  from_name text,
  reply_to text,
  variables jsonb not null
);
create index brands_newest on sendledger.brands (tenant, id);

create table sendledger.events (
  id uuid primary key,
  key_hash uuid not null,
  created_at timestamptz not null,
  send_at timestamptz not null,
  expires_at timestamptz not null,
  key_freed_at timestamptz not null default 'infinity',
  recipients_hash bigint not null,
  version_id integer not null,
  priority smallint not null,                 -- 0 urgent, 1 normal, 2 bulk
  batch_cap smallint not null,                -- how many messages of this weight one batch may hold
  holds_sensitive boolean not null,
  tenant text collate "C" not null,
  template text collate "C" not null,
  key text,
  topic text,
  locale text,
  request_id text collate "C",
  brand_id integer,
  intent_id uuid,
  follows text,
  collapse_hash uuid,
  collapse_interval interval,
  cancelled_at timestamptz,
  blanked_at timestamptz,                     -- some or all of the data is gone, so it cannot be rendered again
  data jsonb,
  attachments jsonb,
  constraint events_key unique (key_hash, tenant, template, key_freed_at)
);
create index events_request on sendledger.events (request_id) where request_id is not null;
create index events_sensitive on sendledger.events (least(send_at, cancelled_at)) where holds_sensitive;

-- A domain, because a table's check is planned afresh by every insert.
create domain sendledger.final_state as text check (value in ('sent', 'failed', 'suppressed', 'cancelled', 'expired'));

-- One row per receipt. The spare room lets its last update stay on its page and touch no index.
create table sendledger.messages (
  id uuid primary key,
  event_id uuid not null,
  person uuid not null,                       -- an address's fingerprint, or the hash of `member:7`
  kind text not null,
  recipient text,                             -- null once erased
  via_group boolean not null,
  final_state sendledger.final_state,
  finished_at timestamptz,
  reason text,
  detail text,
  account text,
  provider_message_id text,
  delivery text,
  intent_id uuid,
  collapse_hash uuid,
  collapse_due_at timestamptz,
  follows_receipt uuid,
  constraint messages_once unique (event_id, person)
) with (fillfactor = 45);
create index messages_person on sendledger.messages (person);
create index messages_collapse on sendledger.messages (collapse_hash, collapse_due_at, event_id)
  where collapse_hash is not null;

-- A receipt has a row here for as long as it has no final state.
create table sendledger.queue (
  id uuid primary key,
  due_at timestamptz not null,                -- waiting: when to wake; ready: its place in line; leased: when to look at it
  expires_at timestamptz not null,
  priority smallint not null,
  batch_cap smallint not null,
  tries smallint not null default 0,
  setbacks smallint not null default 0,       -- sets the backoff, whether or not a try was spent
  ordered boolean not null default false,     -- a follow-up, or under flap control
  stage text collate "C" not null,            -- waiting, ready or leased
  channel text collate "C" not null,
  tenant text collate "C" not null,
  batch_id bigint,                            -- the claim that holds it; results from any other are ignored
  attempted_in bigint,                        -- the batch whose attempt may have been accepted
  missed_at timestamptz,                      -- when that attempt was first looked for in vain
  waits_for uuid,
  reason text,
  detail text,
  resume text                                 -- a group's next page
) with (
  fillfactor = 50,
  autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000, autovacuum_vacuum_cost_delay = 1,
  vacuum_index_cleanup = on, vacuum_truncate = off
);
create index queue_waiting on sendledger.queue (priority, due_at) where stage = 'waiting';
create index queue_ready on sendledger.queue (channel, priority, tenant, due_at) where stage = 'ready';
create index queue_leased on sendledger.queue (due_at) where stage = 'leased';
create index queue_followers on sendledger.queue (waits_for) where waits_for is not null;

-- One row per claim.
create table sendledger.batches (
  id bigint primary key generated by default as identity (sequence name sendledger.batch_ids),
  account text not null,
  purpose text not null check (purpose in ('send', 'replay', 'probe')),
  size integer not null,
  lease_until timestamptz not null,
  attempted_at timestamptz,
  recorded boolean not null default false,
  witness_receipt uuid,                       -- one message of the batch that was accepted
  witness_message_id text
);
create index batches_witnesses on sendledger.batches (account, attempted_at) where witness_receipt is not null;

create table sendledger.attempts (
  receipt_id uuid not null,
  batch_id bigint not null,
  at timestamptz not null,
  fingerprint uuid,                           -- of the real address, also when the mail was redirected
  content_hash uuid not null,                 -- of what was rendered, with tokens masked
  request_hash uuid,                          -- of the whole message, where it may have to be replayed
  looked_up boolean not null,
  redirected boolean not null,
  account text not null,
  locale text,
  primary key (receipt_id, batch_id)
);
-- An address given outright is found through messages_person.
create index attempts_fingerprint on sendledger.attempts (fingerprint) where looked_up;

-- The part of the ledger that events and attempts do not already hold.
create table sendledger.entries (
  id bigint generated always as identity (cache 100),
  at timestamptz not null default clock_timestamp(),
  receipt_id uuid,
  batch_id bigint,
  kind text not null,
  provider_message_id text collate "C",
  reason text,
  code text,
  event_id uuid,                              -- only on entries about a whole event
  author text,
  facts jsonb
);
create index entries_receipt on sendledger.entries (receipt_id) where receipt_id is not null;
create index entries_event on sendledger.entries (event_id) where event_id is not null;
create index entries_provider_message on sendledger.entries (provider_message_id) where provider_message_id is not null;
create index entries_unusual on sendledger.entries (at) where kind not in ('accepted', 'sent', 'delivered');

create function sendledger.refuse_change() returns trigger language plpgsql as $$
begin
  raise exception 'rows of %.% are never changed', tg_table_schema, tg_table_name using errcode = 'SL090';
end $$;
create trigger append_only before update on sendledger.entries execute function sendledger.refuse_change();
create trigger append_only before update on sendledger.attempts execute function sendledger.refuse_change();
create trigger append_only before update on sendledger.template_versions execute function sendledger.refuse_change();

-- What all senders know about one provider account, such as `postmark/outbound`.
create table sendledger.accounts (
  name text primary key,
  paused_by_operator boolean not null default false,
  paused_at timestamptz,
  pause_reason text,
  throttled_until timestamptz not null default '-infinity',
  next_claim_at timestamptz not null default '-infinity',  -- these two pace all senders under a rate limit
  next_call_at timestamptz not null default '-infinity',
  failed_calls integer not null default 0,    -- in a row
  failing_since timestamptz,
  outage tstzrange not null default 'empty',  -- the latest that a probe confirmed
  probe_due_at timestamptz,
  probe_receipt uuid,
  failed_probes integer not null default 0,
  heard_until timestamptz not null default '-infinity'  -- the latest attempt that an event has arrived for
) with (fillfactor = 20);

create table sendledger.paused_tenants (tenant text collate "C" primary key);

create table sendledger.heartbeats (
  kind text,
  slot integer,
  lingering_pass uuid,
  seen_at timestamptz not null,
  primary key (kind, slot)
);

create table sendledger.suppressions (
  fingerprint uuid primary key,
  reason text not null,                       -- bounced, complained or manual
  created_at timestamptz not null default clock_timestamp(),
  receipt_id uuid,
  author text,
  lifted_at timestamptz,
  lifted_by text,
  lift_policy text,
  let_through uuid                            -- the first receipt attempted after the lift
);

create table sendledger.opt_outs (
  person uuid,
  tenant text collate "C",
  topic text,
  created_at timestamptz not null default clock_timestamp(),
  primary key (person, tenant, topic)
);

create table sendledger.confirmed_addresses (
  fingerprint uuid,
  tenant text collate "C",
  confirmed_at timestamptz not null default clock_timestamp(),
  primary key (fingerprint, tenant)
);
