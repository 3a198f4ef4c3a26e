-- Named to run after every other file here.
delete from sendledger.migrated_grants;
insert into sendledger.migrated_grants select distinct privilege from sendledger.current_grants() where is_ours;
