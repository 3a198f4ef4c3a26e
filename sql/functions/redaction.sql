-- Finding a person's addresses and names in the app's own text, and striking them out.

create or replace function sendledger.regex_quote(p_text text) returns text language sql immutable as $$
  select regexp_replace(p_text, '([!-/:-@[-`{-~])', '\\\1', 'g')
$$;

-- The name in `verified:"Ana Lima" <ana@example.com>`, or null.
create or replace function sendledger.display_name(p_recipient text) returns text language sql immutable as $$
  select nullif(btrim(substring(sendledger.recipient_name(p_recipient) from '^(.*)<[^<>]*>[^<>]*$'), E' \t"'), '')
$$;

create or replace function sendledger.addresses_in(p_text text) returns setof text language sql immutable as $$
  select (regexp_matches(p_text, '[[:alnum:]._%+-]+@[[:alnum:]-]+(?:\.[[:alnum:]-]+)+', 'g'))[1]
$$;

-- A pattern for these whole addresses and whole names, and for each word of a name. Null if there are none.
create or replace function sendledger.mention_pattern(p_addresses text[], p_names text[]) returns text
language sql immutable as $$
  select string_agg(pattern, '|') from (
    select '(?<![[:alnum:]._%+-])' || sendledger.regex_quote(address) || '(?!\.?[[:alnum:]-])'
    from unnest(p_addresses) address where address <> ''
    union
    -- A link whose host is spelt like a name must still work for the others.
    select '(?<![[:alnum:]]|://[[:alnum:].-]*)' || sendledger.regex_quote(words) || '(?![[:alnum:]@])' from (
      select btrim(name) from unnest(p_names) name where name ~ '\S'
      union
      select word from unnest(p_names) name, regexp_split_to_table(name, '[\s,"()]+') word where length(word) > 2
    ) names (words)
  ) patterns (pattern)
$$;

-- The same JSON, with each match in a string or a field's name struck out.
create or replace function sendledger.redact(p_value jsonb, p_pattern text) returns jsonb language plpgsql immutable as $$
declare
  c_mark constant text := '[erased]';
begin
  if p_pattern is null then return p_value; end if;
  case jsonb_typeof(p_value)
    when 'string' then
      return to_jsonb(regexp_replace(p_value #>> '{}', p_pattern, c_mark, 'gi'));
    when 'array' then
      return (select coalesce(jsonb_agg(sendledger.redact(item, p_pattern) order by place), '[]')
        from jsonb_array_elements(p_value) with ordinality items (item, place));
    when 'object' then
      -- A field named like a word of someone's name is the template's, so only fields named by an address change.
      return (select coalesce(jsonb_object_agg(
          case when strpos(key, '@') > 0 then regexp_replace(key, p_pattern, c_mark, 'gi') else key end,
          sendledger.redact(value, p_pattern)), '{}')
        from jsonb_each(p_value));
    else
      return p_value;
  end case;
end $$;

-- Only the names of attachments can change: the rest says where their bytes are.
create or replace function sendledger.redact_filenames(p_attachments jsonb, p_pattern text) returns jsonb
language sql immutable as $$
  select case when jsonb_typeof(p_attachments) = 'array' then (
    select jsonb_agg(case when jsonb_typeof(file->'filename') = 'string'
      then jsonb_set(file, '{filename}', sendledger.redact(file->'filename', p_pattern)) else file end order by place)
    from jsonb_array_elements(p_attachments) with ordinality files (file, place))
  else sendledger.redact(p_attachments, p_pattern) end
$$;
