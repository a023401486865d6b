-- These distinguish statement lines that have the same day and amount. Both are NULL on older lines.
ALTER TABLE bank_lines
    ADD place     integer,  -- its index among the file's lines, oldest first
    ADD reference text;  -- masked, as the narration is

-- The columns and date order that were given on import, so that the file can be read again.
ALTER TABLE statements ADD mapping jsonb NOT NULL DEFAULT '{}';

-- The day of the opening balance, if a line is backdated to before it.
ALTER TABLE statements ADD opens_on date;
