-- A whole batch as one statement, and so one round trip and one flush. Each derived row names its
-- append by id, and is written only if that append won. `costs.sql` may follow, and then the winners are selected.
with born as (
    insert into threads (key, tenant, name, workflow, user_id, status, worker, due_at, created_at, updated_at, format)
    select key, tenant, name, workflow, user_id, status, worker, due_at, at, at, $6
    from unnest($7::uuid[], $8::text[], $9::text[], $10::text[], $11::text[], $12::text[], $13::uuid[], $14::int8[], $15::int8[])
        as b (key, tenant, name, workflow, user_id, status, worker, due_at, at)
    on conflict do nothing
    returning key
), won as (
    insert into journal (thread, first_seq, last_seq, id, format, events)
    select thread, first_seq, last_seq, id, $6, events
    from unnest($1::uuid[], $2::int8[], $3::int8[], $4::int8[], $5::bytea[]) as a (thread, first_seq, last_seq, id, events)
    where case when first_seq = 1 then thread in (select key from born)
               -- The lock keeps a delete from crossing the start of a run. The row is updated anyway.
               when id = any($16::int8[]) then (select true from threads where key = a.thread for no key update)
               else (select true from threads where key = a.thread) end
    on conflict do nothing
    returning id
), summarised as (
    update threads set status = s.status, worker = s.worker, due_at = s.due_at, updated_at = s.at, format = $6, was_taken = false
    from unnest($16::int8[], $17::uuid[], $18::text[], $19::uuid[], $20::int8[], $21::int8[])
        as s (id, key, status, worker, due_at, at)
    where threads.key = s.key and s.id in (select id from won)
)
