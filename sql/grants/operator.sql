grant execute on function sendledger.erase, sendledger.erase_tenant, sendledger.export to sendledger_app, sendledger_operator;
grant execute on function
  sendledger.look_up, sendledger.receipts_by_id, sendledger.recent_receipts, sendledger.list_cases, sendledger.status,
  sendledger.outcomes_over_time, sendledger.horizons
to sendledger_operator, sendledger_support;
grant execute on function
  sendledger.set_paused, sendledger.check_tenant, sendledger.retry, sendledger.set_retention, sendledger.restamp,
  sendledger.begin_recovery, sendledger.possibly_sent, sendledger.mark_recovered, sendledger.hold_back
to sendledger_operator;
grant execute on function sendledger.apply_retention to sendledger_reconcile;
