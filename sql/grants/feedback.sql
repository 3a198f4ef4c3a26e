grant execute on function sendledger.take_feedback to sendledger_feedback;
