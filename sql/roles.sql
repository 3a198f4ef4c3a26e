-- Roles belong to the whole server, so another database may have made them already, or be making them now.
do $$
declare
  v_role text;
begin
  foreach v_role in array array['app', 'sender', 'reconcile', 'links', 'feedback', 'operator', 'support'] loop
    continue when to_regrole('sendledger_' || v_role) is not null;
    begin
      execute format('create role %I nologin', 'sendledger_' || v_role);
    exception when duplicate_object or unique_violation then
      null;
    end;
  end loop;
end $$;

-- Start from nothing, so that the grants which follow are the whole truth.
grant usage on schema sendledger to
  sendledger_app, sendledger_sender, sendledger_reconcile, sendledger_links, sendledger_feedback, sendledger_operator,
  sendledger_support;
revoke all on all functions in schema sendledger from public,
  sendledger_app, sendledger_sender, sendledger_reconcile, sendledger_links, sendledger_feedback, sendledger_operator,
  sendledger_support;
revoke all on all tables in schema sendledger from public,
  sendledger_app, sendledger_sender, sendledger_reconcile, sendledger_links, sendledger_feedback, sendledger_operator,
  sendledger_support;
