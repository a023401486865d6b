-- What tells one statement line from another of the same day and amount. Both are NULL on older lines.
ALTER TABLE bank_lines
    ADD place     integer,  -- among its file's lines, oldest first
    ADD reference text;  -- masked, as the narration is

-- The columns and date order that its importer gave, so that the file can be read again.
ALTER TABLE statements ADD mapping jsonb NOT NULL DEFAULT '{}';

-- The day of the opening balance, if a line is dated back before it.
ALTER TABLE statements ADD opens_on date;
