-- Continues `costs.sql`, for a batch that has interrupts, masked values or webhook deliveries.
, changes as (
    select * from unnest($44::int8[], $45::uuid[], $46::uuid[], $47::uuid[], $48::text[], $49::text[], $50::text[],
                         $51::uuid[], $52::text[], $53::text[], $54::bytea[], $55::uuid[], $56::text[], $57::bytea[], $58::int8[])
        as i (append, thread, id, run, tenant, workflow, user_id, raised, kind, roles, question, decided, decided_by, answer, seq)
    where append in (select id from won)
), raised as (
    insert into interrupts
    select thread, id, run, tenant, workflow, user_id, $6, raised, kind, roles, question, decided, decided_by, answer, seq
    from changes where raised is not null
    on conflict (thread, id) do update set (format, raised, kind, roles, question, decided, decided_by, answer, seq) =
        (excluded.format, excluded.raised, excluded.kind, excluded.roles, excluded.question, excluded.decided, excluded.decided_by, excluded.answer, excluded.seq)
), decided as (
    update interrupts i set (format, decided, decided_by, answer) = ($6, c.decided, c.decided_by, c.answer)
    from changes c where (i.thread, i.id) = (c.thread, c.id) and c.raised is null and c.decided is not null
), withdrawn as (
    delete from interrupts i using changes c where (i.thread, i.id) = (c.thread, c.id) and c.raised is null and c.decided is null
), posted as (
    insert into deliveries (thread, id, tenant, webhook, seq, type, body, created_at, due_at)
    select thread, id, tenant, webhook, seq, type, body, at, at
    from unnest($59::int8[], $60::uuid[], $61::uuid[], $62::text[], $63::text[], $64::int8[], $65::text[], $66::bytea[], $67::int8[])
        as d (append, thread, id, tenant, webhook, seq, type, body, at)
    where append in (select id from won)
), concealed as (
    insert into masked_values
    select thread, first_seq, secrets from unnest($68::int8[], $69::uuid[], $70::int8[], $71::bytea[]) as m (append, thread, first_seq, secrets)
    where append in (select id from won)
)
