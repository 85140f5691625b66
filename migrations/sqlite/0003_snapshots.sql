-- The same as in ../postgres, which explains it.

create table snapshots (
    thread  blob primary key,
    seq     integer not null,
    version integer not null,
    body    blob not null
);

create trigger forget_rows after delete on threads begin
    delete from journal where thread = old.key;
    delete from snapshots where thread = old.key;
    delete from interrupts where thread = old.key;
    delete from masked_values where thread = old.key;
    delete from deliveries where thread = old.key;
end;
