grant execute on function sendledger.enqueue, sendledger.cancel, sendledger.set_brand to sendledger_app;
grant select on sendledger.receipts to sendledger_app, sendledger_operator, sendledger_support;
grant select on sendledger.ledger to sendledger_operator, sendledger_support;

-- Reconcile sends too, when it replays.
grant execute on function
  sendledger.heartbeat, sendledger.tidy, sendledger.claim, sendledger.template_source, sendledger.commit_attempts,
  sendledger.record, sendledger.read_members, sendledger.wipe_sensitive_fields, sendledger.book_calls
to sendledger_sender, sendledger_reconcile;
grant execute on function sendledger.expand_group, sendledger.read_group to sendledger_sender;
grant execute on function
  sendledger.expire_overdue, sendledger.give_up_doubts, sendledger.take_doubts, sendledger.want_witness, sendledger.settle
to sendledger_reconcile;
grant execute on function sendledger.health to sendledger_reconcile, sendledger_operator, sendledger_support;

grant execute on function sendledger.push_templates to sendledger_operator;
