-- One thing that a provider said of one message.
create type sendledger.feedback_event as (
  provider text,
  receipt uuid,
  message_id text,
  kind text,
  suppresses boolean,
  reason text
);

create index suppressions_newest on sendledger.suppressions (created_at);

-- The grants that the last migration left, for `doctor` to compare with.
create table sendledger.migrated_grants (privilege text primary key);
