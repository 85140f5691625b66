-- A thread gets its key from its first run, and these rows can be older than that. So they lead with its name.

-- Threads that were opened ahead of their first run. A row in `threads` takes the place of one here.
create table opened_threads (
    tenant     text collate "C" not null,
    name       text collate "C" not null,
    -- Begins with the time, as a thread's does, so that both sort together.
    key        uuid not null,
    workflow   text,
    user_id    text,
    created_at bigint not null,
    primary key (tenant, name)
);

create index opened_threads_newest on opened_threads (tenant, key);
create index opened_threads_by_user on opened_threads (tenant, user_id, key) where user_id is not null;

-- A thread's metadata, a row for each key, so that two writers merge and a search compares in SQL.
create table thread_labels (
    tenant text collate "C" not null,
    name   text collate "C" not null,
    -- The end user who wrote it. Empty if a key did.
    author text not null,
    key    text not null,
    -- `[key, value]` as JSON with sorted keys.
    label  text not null,
    primary key (tenant, name, author, key)
);

-- However a thread is deleted, a later one of the same name inherits nothing.
create function forget_thread_name() returns trigger language plpgsql as $$
begin
    delete from opened_threads where tenant = old.tenant and name = old.name;
    delete from thread_labels where tenant = old.tenant and name = old.name;
    return null;
end $$;

create trigger forget_name after delete on threads for each row execute function forget_thread_name();
