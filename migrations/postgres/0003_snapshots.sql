-- What a long journal adds up to as far as `seq`. It only shortens the fold, so any row may be deleted.
create table snapshots (
    thread  uuid primary key,
    seq     bigint not null,
    version integer not null,
    body    bytea not null
);

-- A thread's ledger stays, so that sums by user and workflow do.
create function forget_thread_rows() returns trigger language plpgsql as $$
begin
    delete from journal where thread = old.key;
    delete from snapshots where thread = old.key;
    delete from interrupts where thread = old.key;
    delete from masked_values where thread = old.key;
    delete from deliveries where thread = old.key;
    return null;
end $$;

create trigger forget_rows after delete on threads for each row execute function forget_thread_rows();
