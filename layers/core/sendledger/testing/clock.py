"""Moves every stored time back, which to the code is the same as the clock moving on."""


def skip_ahead_script(seconds: float) -> str:
    """For a superuser, since it has to get past the triggers that guard some of these times."""
    shift = f"make_interval(secs => {seconds:f})"
    return f"""
do $$
declare shifted record;
begin
  set local session_replication_role = replica;
  for shifted in
    select attrelid::regclass as name, string_agg(format('%1$I = %1$I - {shift}', attname), ', ') as changes
    from pg_attribute join pg_class c on c.oid = attrelid
    where relnamespace = 'sendledger'::regnamespace and relkind = 'r' and atttypid = 'timestamptz'::regtype group by 1
  loop
    execute format('update %s set %s', shifted.name, shifted.changes);
  end loop;
  update sendledger.accounts set outage = tstzrange(lower(outage) - {shift}, upper(outage) - {shift})
  where not isempty(outage);
end $$
"""
