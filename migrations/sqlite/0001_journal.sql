-- The same tables as in ../postgres, which explains them. Money is text here: a `numeric` would be a float.

create table threads (
    key        blob primary key,
    tenant     text not null,
    name       text not null,
    workflow   text not null,
    user_id    text,
    status     text not null check (status in
                   ('queued', 'running', 'sleeping', 'interrupted', 'completed', 'rejected', 'failed', 'cancelled')),
    worker     blob,
    due_at     integer,
    created_at integer not null,
    updated_at integer not null,
    format     integer not null,
    was_taken  boolean not null,
    unique (tenant, name)
);

create index threads_due on threads (worker, due_at) where due_at is not null;
create index threads_newest on threads (tenant, key);
create index threads_by_workflow on threads (tenant, workflow, key);
create index threads_by_status on threads (tenant, status, key) where status <> 'completed';
create index threads_by_user on threads (tenant, user_id, key) where user_id is not null;

create table journal (
    thread    blob not null,
    first_seq integer not null,
    last_seq  integer not null,
    id        integer not null,
    format    integer not null,
    events    blob not null,
    primary key (thread, first_seq)
);

create table costs (
    thread              blob not null,
    seq                 integer not null,
    run                 blob not null,
    at                  integer not null,
    tenant              text not null,
    user_id             text,
    workflow            text not null,
    node                text not null,
    path                text not null,
    alias               text not null,
    model               text not null,
    input_tokens        integer,
    cached_input_tokens integer,
    cache_write_tokens  integer,
    output_tokens       integer,
    usd                 text,
    reserved_usd        text,
    hold                blob,
    primary key (thread, seq)
);

create index costs_by_time on costs (tenant, at);
create index costs_by_user on costs (tenant, user_id, at);
create index costs_by_hold on costs (hold) where hold is not null;

create table holds (
    tenant  text not null,
    id      blob not null,
    thread  blob not null,
    user_id text not null,
    amount  integer not null,
    primary key (tenant, id)
);

create table spending (
    tenant    text not null,
    user_id   text not null,
    starts_at integer not null,
    ends_at   integer not null,
    spent     integer not null,
    raised_to integer not null,
    primary key (tenant, user_id, starts_at, ends_at)
);

create table plans (
    version text primary key,
    format  integer not null,
    plan    blob not null
);

create table workers (
    id         blob primary key,
    expires_at integer not null,
    has_left   boolean not null default false
);

create table interrupts (
    thread     blob not null,
    id         blob not null,
    run        blob not null,
    tenant     text not null,
    workflow   text not null,
    user_id    text,
    format     integer not null,
    raised     blob not null,
    kind       text not null,
    roles      text not null,
    question   blob not null,
    decided    blob,
    decided_by text,
    answer     blob,
    seq        integer not null,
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

create table masked_values (
    thread    blob not null,
    first_seq integer not null,
    secrets   blob not null,
    primary key (thread, first_seq)
);

create table deliveries (
    thread     blob not null,
    id         blob not null,
    tenant     text not null,
    webhook    text not null,
    seq        integer not null,
    type       text not null,
    body       blob not null,
    created_at integer not null,
    due_at     integer,
    status     text not null default 'pending' check (status in ('pending', 'delivered', 'failed')),
    attempts   integer not null default 0,
    tried_at   integer,
    outcome    text,
    primary key (thread, id)
);

create index deliveries_due on deliveries (tenant, webhook, due_at) where due_at is not null;
create index deliveries_newest on deliveries (tenant, id);
create index deliveries_by_webhook on deliveries (tenant, webhook, id);
create index deliveries_by_status on deliveries (tenant, status, id) where status <> 'delivered';

create table secrets (
    name  text primary key,
    value blob not null
);

create table sessions (
    id         blob primary key,
    key        text not null,
    expires_at integer not null
);

create table memories (
    tenant   text not null,
    user_id  text not null,
    id       blob not null,
    format   integer not null,
    note     blob not null,
    accesses integer not null default 0,
    digest   integer not null,
    model    text,
    vector   blob,
    primary key (tenant, user_id, id)
);

create index memories_most_used on memories (tenant, accesses) where accesses > 0;

create table documents (
    id         blob primary key,
    owner      text not null,
    collection text not null,
    source     text not null,
    version    text not null,
    title      text not null,
    metadata   blob not null,
    digest     text not null,
    revision   blob not null,
    passages   integer not null,
    updated_at integer not null,
    model      text,
    embed_at   integer
);

create index documents_by_source on documents (owner, collection, source, version);
create index documents_to_embed on documents (embed_at) where embed_at is not null;

create table passages (
    document blob not null,
    place    integer not null,
    heading  text not null,
    text     text not null,
    primary key (document, place)
);

create table vectors (
    document blob not null,
    place    integer not null,
    model    text not null,
    vector   blob not null,
    primary key (document, place)
);

create table collections (
    owner      text not null,
    collection text not null,
    revision   integer not null,
    primary key (owner, collection)
);

create table passage_uses (
    document blob not null,
    place    integer not null,
    tenant   text not null,
    uses     integer not null,
    primary key (document, place, tenant)
);

create table searches (
    tenant   text not null,
    day      integer not null,
    layer    text not null,
    searches integer not null,
    hits     integer not null,
    micros   integer not null,
    primary key (tenant, day, layer)
);

create table marks (
    name  text primary key,
    value text not null,
    at    integer not null
);
