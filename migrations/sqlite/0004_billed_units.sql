-- The same as in ../postgres, which explains it.

alter table costs add column long_cache_write_tokens integer;
alter table costs add column reasoning_tokens integer;
alter table costs add column web_searches integer;
