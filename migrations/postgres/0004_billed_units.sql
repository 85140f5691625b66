-- The billed units besides the four token counts. They are null in earlier rows.

alter table costs
    add column long_cache_write_tokens bigint,
    add column reasoning_tokens bigint,
    add column web_searches bigint;
