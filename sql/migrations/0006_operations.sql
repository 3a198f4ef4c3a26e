-- How long finished mail is kept, and how far through the events, in order of id, each step has come.
create table sendledger.retention (
  only_row boolean primary key default true check (only_row),
  blank_after interval not null default '30 days',
  delete_after interval not null default '400 days',
  blanked_through uuid not null default '00000000-0000-0000-0000-000000000000',
  deleted_through uuid not null default '00000000-0000-0000-0000-000000000000'
);
insert into sendledger.retention default values;

-- Events that an erasure or a step of retention reached before their mail had been finished for long enough.
create table sendledger.spared_events (
  event_id uuid,
  step text check (step in ('erase', 'blank', 'delete')),
  look_at timestamptz not null,
  primary key (event_id, step)
);
create index spared_events_due on sendledger.spared_events (step, look_at);

-- One address or member that a recipient is known to be, with their receipts. A null tenant is every tenant.
create type sendledger.alias as (person uuid, is_address boolean, tenant text, receipts uuid[]);
