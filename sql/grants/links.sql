grant execute on function
  sendledger.request_address_confirmation, sendledger.request_email_verification, sendledger.request_password_reset,
  sendledger.redeem, sendledger.report_missing_email
to sendledger_app;
grant execute on function
  sendledger.set_topic, sendledger.set_budget, sendledger.set_support_rules, sendledger.close_support_case
to sendledger_app, sendledger_operator;
grant execute on function sendledger.topics, sendledger.find_intent to sendledger_app, sendledger_operator, sendledger_support;
grant select on sendledger.intent_status, sendledger.support_cases to sendledger_app, sendledger_operator, sendledger_support;

grant execute on function sendledger.visit_unsubscribe, sendledger.visit_confirmation to sendledger_links;
grant execute on function sendledger.clean_intents to sendledger_reconcile;

-- A replay asks the directory for a member's name.
grant execute on function sendledger.describe_for_replay, sendledger.read_members to sendledger_operator;
