-- The same tables as in ../postgres, which explains them.

create table opened_threads (
    tenant     text not null,
    name       text not null,
    key        blob not null,
    workflow   text,
    user_id    text,
    created_at integer not null,
    primary key (tenant, name)
);

create index opened_threads_newest on opened_threads (tenant, key);
create index opened_threads_by_user on opened_threads (tenant, user_id, key) where user_id is not null;

create table thread_labels (
    tenant text not null,
    name   text not null,
    author text not null,
    key    text not null,
    label  text not null,
    primary key (tenant, name, author, key)
);

create trigger forget_name after delete on threads begin
    delete from opened_threads where tenant = old.tenant and name = old.name;
    delete from thread_labels where tenant = old.tenant and name = old.name;
end;
