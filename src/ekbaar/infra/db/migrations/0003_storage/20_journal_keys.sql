-- One row for each journal, which the trigger `post_entries` adds once it has checked the journal's lines. A unique index of
-- `journals` holds only within a year, so this table is not partitioned. It is also how to find a journal by its key.
-- Nearly every key is a kind and then an id that sorts by age, so both indexes are written in only a few places.
CREATE TABLE journal_keys (
    -- Rule: no line is added to an old journal.
    journal_id bigint NOT NULL UNIQUE,
    posted_at  timestamptz NOT NULL,
    -- Rule: a fact is booked once.
    key        text COLLATE "C" PRIMARY KEY
);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE ON journal_keys FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER no_truncate BEFORE TRUNCATE ON journal_keys FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
