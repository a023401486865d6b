-- Entries by financial year, as their journals are.

CALL set_aside_as_first_partition('entries');
ALTER TABLE entries_first DROP CONSTRAINT entries_first_pkey;
DROP INDEX entries_first_by_account;
CREATE TABLE entries (LIKE entries_first INCLUDING CONSTRAINTS) PARTITION BY RANGE (posted_at);

-- A B-tree stores a repeated key once, and then 6 bytes for each of its rows. So these keys are made to repeat: they
-- leave out `line`, and `posted_at` is in whole seconds.
CREATE INDEX entries_by_journal ON entries (journal_id);
-- A page of a statement must sort the entries that share a key. The last column keeps those few, even when lakhs of
-- journals are posted at one time. The WHERE leaves out no row. It keeps a plan that is made while the table is empty
-- from walking this whole index to find a journal's lines.
CREATE INDEX entries_by_account ON entries (account, posted_at, (journal_id / 256)) WHERE account IS NOT NULL;
CREATE INDEX entries_by_time ON entries USING brin (posted_at) WITH (autosummarize = on);

CREATE TRIGGER append_only BEFORE UPDATE OR DELETE ON entries FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER no_truncate BEFORE TRUNCATE ON entries FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

CALL partition_by_year('entries');
