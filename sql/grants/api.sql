grant execute on function
  sendledger.create_once, sendledger.read_receipts, sendledger.read_event, sendledger.read_events_by_key,
  sendledger.read_intent, sendledger.read_intent_by_key, sendledger.read_support_case, sendledger.read_support_cases
to sendledger_app;
