-- Continues `append.sql`, for a batch that has costs.
, charged as (
    insert into costs
    select thread, seq, run, at, tenant, user_id, workflow, node, path, alias, model,
        input_tokens, cached_input_tokens, cache_write_tokens, output_tokens, usd::numeric, reserved_usd::numeric, hold,
        long_cache_write_tokens, reasoning_tokens, web_searches
    from unnest($22::int8[], $23::uuid[], $24::int8[], $25::uuid[], $26::int8[], $27::text[], $28::text[], $29::text[],
                $30::text[], $31::text[], $32::text[], $33::text[], $34::int8[], $35::int8[], $36::int8[], $37::int8[],
                $38::text[], $39::text[], $40::uuid[], $41::int8[], $42::int8[], $43::int8[])
        as c (id, thread, seq, run, at, tenant, user_id, workflow, node, path, alias, model,
              input_tokens, cached_input_tokens, cache_write_tokens, output_tokens, usd, reserved_usd, hold,
              long_cache_write_tokens, reasoning_tokens, web_searches)
    where id in (select id from won)
)
