-- Times are microseconds since 1970. Every table that belongs to a thread leads its key with it.

-- A thread's name, and a summary of its journal for finding work. The key is never used again, so
-- a late write cannot land in a later thread of the same name.
create table threads (
    key        uuid primary key,
    tenant     text collate "C" not null,
    name       text collate "C" not null,
    workflow   text not null,
    user_id    text,
    status     text not null check (status in
                   ('queued', 'running', 'sleeping', 'interrupted', 'completed', 'rejected', 'failed', 'cancelled')),
    -- Who runs the thread, or holds its place in line.
    worker     uuid,
    -- From when it needs a worker; null if it waits only for people, or for nothing.
    due_at     bigint,
    created_at bigint not null,
    updated_at bigint not null,
    -- Of its latest writer, so that an older release leaves it alone.
    format     integer not null,
    -- It was taken from another worker, and is not taken again while this one lives: it may be what kills them.
    was_taken  boolean not null default false,
    unique (tenant, name)
);

create index threads_due on threads (worker, due_at) where due_at is not null;
create index threads_newest on threads (tenant, key);
create index threads_by_workflow on threads (tenant, workflow, key);
create index threads_by_status on threads (tenant, status, key) where status <> 'completed';
create index threads_by_user on threads (tenant, user_id, key) where user_id is not null;

-- One row per append. All writers who saw the same head insert the same key, so one wins.
create table journal (
    thread    uuid not null,
    first_seq bigint not null,
    last_seq  bigint not null,
    -- Lets a writer whose acknowledgement was lost recognise its own row.
    id        bigint not null,
    format    integer not null,
    -- JSON as bytes: jsonb would refuse NUL and reorder keys.
    events    bytea not null,
    primary key (thread, first_seq)
-- Vacuumed in small parts while they are in memory, and not a fifth of the table at a time.
) with (autovacuum_vacuum_insert_scale_factor = 0, autovacuum_vacuum_insert_threshold = 100000);

-- The ledger. Each row is written with the event that it is numbered after. Null means unknown.
create table costs (
    thread              uuid not null,
    seq                 bigint not null,
    run                 uuid not null,
    at                  bigint not null,
    tenant              text not null,
    user_id             text collate "C",
    workflow            text not null,
    node                text not null,
    path                text not null,
    alias               text not null,
    model               text not null,
    input_tokens        bigint,
    cached_input_tokens bigint,
    cache_write_tokens  bigint,
    output_tokens       bigint,
    usd                 numeric,
    -- Under a budget: the worst case, and what held it.
    reserved_usd        numeric,
    hold                uuid,
    primary key (thread, seq)
);

create index costs_by_time on costs (tenant, at);
create index costs_by_user on costs (tenant, user_id, at);
create index costs_by_hold on costs (hold) where hold is not null;

-- The ledger's sums for each day, kept in the same transaction as its rows. Each connection adds to one
-- of many lanes, so that replicas seldom wait for each other's commits. `at` is the start of the day.
create table daily_costs (
    tenant              text not null,
    at                  bigint not null,
    workflow            text not null,
    node                text not null,
    model               text not null,
    lane                integer not null,
    calls               bigint not null,
    priced_calls        bigint not null,
    input_tokens        numeric not null,
    cached_input_tokens numeric not null,
    output_tokens       numeric not null,
    usd                 numeric not null,
    primary key (tenant, at, workflow, node, model, lane)
);

create function add_up_costs() returns trigger language plpgsql as $$
begin
    insert into daily_costs as d
    select tenant, at - at % 86400000000, workflow, node, model, pg_backend_pid() % 32, count(*), count(usd),
        coalesce(sum(input_tokens), 0), coalesce(sum(cached_input_tokens), 0), coalesce(sum(output_tokens), 0), coalesce(sum(usd), 0)
    -- In order, so that two connections that share a lane cannot deadlock.
    from added group by 1, 2, 3, 4, 5 order by 1, 2, 3, 4, 5
    on conflict (tenant, at, workflow, node, model, lane) do update set
        calls = d.calls + excluded.calls, priced_calls = d.priced_calls + excluded.priced_calls,
        input_tokens = d.input_tokens + excluded.input_tokens, output_tokens = d.output_tokens + excluded.output_tokens,
        cached_input_tokens = d.cached_input_tokens + excluded.cached_input_tokens, usd = d.usd + excluded.usd;
    return null;
end $$;

create trigger add_up after insert on costs referencing new table as added for each statement execute function add_up_costs();

-- Money set aside for calls in flight, and what is settled, in billionths of a dollar. An empty user
-- is the tenant itself. Its row for no period is the lock that reservations take.
create table holds (
    tenant  text not null,
    id      uuid not null,
    thread  uuid not null,
    user_id text not null,
    amount  bigint not null,
    primary key (tenant, id)
);

create table spending (
    tenant    text not null,
    user_id   text not null,
    starts_at bigint not null,
    ends_at   bigint not null,
    spent     bigint not null,
    raised_to bigint not null,
    primary key (tenant, user_id, starts_at, ends_at)
);

-- The definitions that runs are pinned to.
create table plans (
    version text primary key,
    format  integer not null,
    plan    bytea not null
);

-- One lease per process, on the database's clock.
create table workers (
    id         uuid primary key,
    expires_at bigint not null,
    -- It shut down, and was not lost.
    has_left   boolean not null default false
);

-- How many of a user's runs each worker has at work, and how many wait there, the first `since` when.
-- Workers say so again every few seconds, so it need not survive a crash, and costs no flush.
create unlogged table seats (
    tenant  text not null,
    user_id text not null,
    worker  uuid not null,
    held    integer not null,
    waiting integer not null,
    since   bigint not null,
    primary key (tenant, user_id, worker)
);

-- Records where a worker stands with some users, and returns how many more seats it gets for each: those
-- that are free, less those that runs elsewhere have waited longer for. A function, because the
-- statement must begin after the lock is held to see what the last holder wrote.
create function share_seats(me uuid, cap integer, trusts_leases boolean, tenants text[], users text[],
                            helds integer[], waitings integer[], sinces bigint[])
returns integer[] language plpgsql as $$
declare
    grants integer[];
begin
    perform pg_advisory_xact_lock(hashtext('heddle seats'));
    with asked as (
        select a.*, greatest(0, least(a.waiting, cap::bigint - a.held - (
            select coalesce(sum(s.held + case when s.since < a.since then s.waiting else 0 end), 0) from seats s
            where (s.tenant, s.user_id) = (a.tenant, a.user_id) and s.worker <> me and (not trusts_leases or
                (select expires_at > extract(epoch from now()) * 1000000 from workers where id = s.worker))
        )))::integer as granted
        from unnest(tenants, users, helds, waitings, sinces) with ordinality as a (tenant, user_id, held, waiting, since, place)
    ), vacated as (
        delete from seats where ctid = any(array(
            select (select ctid from seats s where (s.tenant, s.user_id, s.worker) = (a.tenant, a.user_id, me))
            from asked a where a.held + a.waiting = 0))
    ), recorded as (
        insert into seats select tenant, user_id, me, held + granted, waiting - granted, since from asked where held + waiting > 0
        on conflict (tenant, user_id, worker) do update set (held, waiting, since) = (excluded.held, excluded.waiting, excluded.since)
    )
    select array_agg(granted order by place) into grants from asked;
    return grants;
end $$;

-- The inbox, and the record of decisions. A row is written with the event that raises it, completed
-- with the one that resolves it, and removed if its run ends first. The two places sort by time.
create table interrupts (
    thread     uuid not null,
    id         uuid not null,
    run        uuid not null,
    tenant     text not null,
    workflow   text not null,
    user_id    text,
    format     integer not null,
    raised     uuid not null,
    kind       text not null,
    -- Each in hexadecimal, between commas.
    roles      text not null,
    question   bytea not null,
    decided    uuid,
    decided_by text,
    answer     bytea,
    seq        bigint not null,
    primary key (thread, id)
);

create index interrupts_open on interrupts (tenant, raised) where decided is null;
create index interrupts_open_by_workflow on interrupts (tenant, workflow, raised) where decided is null;
create index interrupts_open_by_kind on interrupts (tenant, kind, raised) where decided is null;
create index interrupts_open_by_user on interrupts (tenant, user_id, raised) where decided is null and user_id is not null;
create index interrupts_open_for_roles on interrupts (tenant, raised, roles) where decided is null and roles <> '';
create index interrupts_decided on interrupts (tenant, decided) where decided is not null;
create index interrupts_decided_by_workflow on interrupts (tenant, workflow, decided) where decided is not null;
create index interrupts_decided_by on interrupts (tenant, decided_by, decided) where decided is not null;

-- What each append has added to the values that must be masked in its thread's interrupts.
create table masked_values (
    thread    uuid not null,
    first_seq bigint not null,
    secrets   bytea not null,
    primary key (thread, first_seq)
);

-- The webhooks' outbox. A row is written with its event, and is due until it is delivered or given up.
create table deliveries (
    thread     uuid not null,
    id         uuid not null,
    tenant     text not null,
    webhook    text not null,
    seq        bigint not null,
    type       text not null,
    body       bytea not null,
    created_at bigint not null,
    due_at     bigint,
    status     text not null default 'pending' check (status in ('pending', 'delivered', 'failed')),
    attempts   integer not null default 0,
    tried_at   bigint,
    outcome    text,
    primary key (thread, id)
);

create index deliveries_due on deliveries (tenant, webhook, due_at) where due_at is not null;
create index deliveries_newest on deliveries (tenant, id);
create index deliveries_by_webhook on deliveries (tenant, webhook, id);
create index deliveries_by_status on deliveries (tenant, status, id) where status <> 'delivered';

-- Random values that all replicas share, such as the one from which tokens' signing keys derive.
create table secrets (
    name  text primary key,
    value bytea not null
);

-- The console's sessions, by a digest of their cookie. `key` stands for the API key that signed in.
create table sessions (
    id         bytea primary key,
    key        text not null,
    expires_at bigint not null
);

-- Long-term memories. A user's are few, and are ranked in the process, so nothing here is searched.
create table memories (
    tenant   text not null,
    user_id  text not null,
    id       uuid not null,
    format   integer not null,
    note     bytea not null,
    accesses bigint not null default 0,
    -- Of the text that `vector` is of, or is to be of.
    digest   bigint not null,
    model    text,
    vector   bytea,
    primary key (tenant, user_id, id)
) with (toast_tuple_target = 8160);

create index memories_most_used on memories (tenant, accesses) where accesses > 0;

-- A collection's documents. `owner` is `tenant:NAME`, or `project` for the files that all tenants share.
create table documents (
    id         uuid primary key,
    owner      text not null,
    collection text not null,
    source     text collate "C" not null,
    version    text collate "C" not null,
    title      text not null,
    metadata   bytea not null,
    digest     text not null,
    -- Changes whenever the passages do.
    revision   uuid not null,
    passages   integer not null,
    updated_at bigint not null,
    -- The model whose vectors all its passages have, and until then, when to go on embedding.
    model      text,
    embed_at   bigint
);

create index documents_by_source on documents (owner, collection, source, version);
create index documents_to_embed on documents (embed_at) where embed_at is not null;

create table passages (
    document uuid not null,
    place    integer not null,
    heading  text not null,
    text     text not null,
    primary key (document, place)
);

-- Plain arrays, so that nothing stored depends on pgvector. Where it is, each model gets an index on a cast.
create table vectors (
    document uuid not null,
    place    integer not null,
    model    text not null,
    vector   real[] not null,
    primary key (document, place)
) with (toast_tuple_target = 8160);

-- Counts up at each change, which tells replicas to look at the collection again.
create table collections (
    owner      text not null,
    collection text not null,
    revision   bigint not null,
    primary key (owner, collection)
);

-- How often each tenant's searches have given each passage.
create table passage_uses (
    document uuid not null,
    place    integer not null,
    tenant   text not null,
    uses     bigint not null,
    primary key (document, place, tenant)
);

create table searches (
    tenant   text not null,
    day      bigint not null,
    layer    text not null,
    searches bigint not null,
    hits     bigint not null,
    micros   bigint not null,
    primary key (tenant, day, layer)
);

-- What replicas agree on: the embedding model that started last, when each chore and schedule last ran,
-- and when the database was restored from a backup.
create table marks (
    name  text primary key,
    value text not null,
    at    bigint not null
);
