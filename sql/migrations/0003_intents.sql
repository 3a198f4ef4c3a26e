-- Credential links and their support cases.
-- The app writes `intents` in transactions that may last long, and senders write `intent_tokens`. Neither locks the
-- other's rows, so the app cannot hold up a batch, and the two cannot deadlock.

-- One row per request for a credential link.
create table sendledger.intents (
  id uuid primary key,
  purpose text not null check (purpose in ('confirm_address', 'verify_email', 'reset_password')),
  tenant text collate "C" not null,
  key_hash uuid not null,
  subject uuid not null,                      -- of intents that share it, the newest supersedes the rest
  member_person uuid,                         -- `member` hashed like messages.person, for erasure to find
  event_id uuid,                              -- this and receipt_id are set before the request returns
  receipt_id uuid,
  created_at timestamptz not null,
  expires_at timestamptz not null,
  over_budget boolean not null default false,
  ended text check (ended in ('verified', 'redeemed', 'superseded', 'expired', 'failed')),
  reason text,
  redeemed_at timestamptz,
  nonce uuid,
  member text,
  url text,                                   -- the app's own page, with `{token}` in it
  labels jsonb not null,
  constraint intents_key unique (key_hash, tenant, purpose),
  constraint used_in_time check (
    coalesce(ended in ('verified', 'redeemed'), false) = coalesce(redeemed_at < expires_at, false))
);
create index intents_subject on sendledger.intents (subject, id) where not over_budget;
create index intents_member on sendledger.intents (member_person) where member_person is not null;
create index intents_to_clean on sendledger.intents (expires_at) where nonce is not null;

-- Written at the first attempt.
create table sendledger.intent_tokens (
  intent_id uuid primary key,
  token_hash text collate "C" not null unique,
  fingerprint uuid not null,
  forget_at timestamptz not null,
  mismatch text                               -- what a later attempt found changed, which ends the link
);
create index intent_tokens_to_clean on sendledger.intent_tokens (forget_at);

-- How much mail may go to addresses that nobody has vouched for.
create table sendledger.budgets (
  scope text primary key,
  messages integer not null,
  period interval not null
);
insert into sendledger.budgets values ('address', 5, '24 hours'), ('member', 20, '24 hours'), ('tenant', 1000, '1 hour');

-- A budget of n messages is n slots, each taken for one period.
create table sendledger.budget_slots (
  holder uuid,
  slot integer,
  free_at timestamptz not null,
  primary key (holder, slot)
);
create index budget_slots_to_clean on sendledger.budget_slots (free_at);

create table sendledger.cases (
  id uuid primary key,
  intent_id uuid not null,
  cause text not null check (cause in ('bounced', 'failed', 'suppressed', 'reported')),
  queue text not null,
  opened_at timestamptz not null,
  closed_at timestamptz,
  closed_by text
);
-- A report has a key of its own, so that a sender never waits for the transaction that is making one.
create unique index cases_once on sendledger.cases (intent_id, (cause = 'reported'));
create index cases_open on sendledger.cases (queue, opened_at) where closed_at is null;

create table sendledger.support_rules (
  only_row boolean primary key default true check (only_row),
  rules jsonb not null
);
insert into sendledger.support_rules (rules) values ('[]');

create trigger ends_once before update on sendledger.intents for each row
when (old.ended is not null and (new.ended, new.redeemed_at) is distinct from (old.ended, old.redeemed_at)
  or old.event_id is not null and (new.expires_at, new.receipt_id) is distinct from (old.expires_at, old.receipt_id)
  or new.nonce is not null and new.nonce is distinct from old.nonce)
execute function sendledger.refuse_change();

create trigger committed_once before update on sendledger.intent_tokens for each row
when (old.mismatch is not null or (new.token_hash, new.fingerprint) <> (old.token_hash, old.fingerprint))
execute function sendledger.refuse_change();
