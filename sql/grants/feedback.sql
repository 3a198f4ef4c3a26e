grant execute on function sendledger.take_feedback to sendledger_feedback;

grant execute on function sendledger.add_suppressions, sendledger.lift_suppression to sendledger_operator;
grant execute on function sendledger.list_suppressions to sendledger_operator, sendledger_support;

grant execute on function sendledger.add_drill, sendledger.claim_drill, sendledger.drill_state, sendledger.end_drill
to sendledger_reconcile;

grant execute on function
  sendledger.examine_schema, sendledger.examine_grants, sendledger.examine_directory, sendledger.examine_traffic
to sendledger_operator;
