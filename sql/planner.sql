-- The queue swings between empty and huge faster than statistics follow, and a plan made for an empty table is
-- ruinous on a full one. So these functions, and all that they call, plan once and use indexes only.
do $$
declare
  v_function regproc;
begin
  foreach v_function in array array[
    'sendledger.repeated_event', 'sendledger.cancel',
    'sendledger.claim', 'sendledger.commit_attempts', 'sendledger.expand_group', 'sendledger.record',
    'sendledger.give_up_doubts', 'sendledger.take_doubts', 'sendledger.want_witness', 'sendledger.settle',
    'sendledger.tidy', 'sendledger.wipe_sensitive_fields', 'sendledger.expire_overdue', 'sendledger.health'
  ] loop
    execute format(
      'alter function %s set enable_seqscan = off set enable_bitmapscan = off set jit = off '
      'set plan_cache_mode = force_generic_plan', v_function);
  end loop;
end $$;
