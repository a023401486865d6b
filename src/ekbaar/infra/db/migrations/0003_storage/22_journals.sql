-- Journals by the financial year in which they count. The stored ones stay where they are, as the first partition.

CALL set_aside_as_first_partition('journals');
ALTER SEQUENCE journals_id_seq RENAME TO journals_first_id_seq;
CREATE TABLE journals (LIKE journals_first INCLUDING CONSTRAINTS, PRIMARY KEY (id, posted_at))
    PARTITION BY RANGE (posted_at);
ALTER TABLE journals ALTER id ADD GENERATED ALWAYS AS IDENTITY;
-- Not from the last journal: an id that was rolled back must stay unused.
SELECT setval('journals_id_seq', last_value, is_called) FROM journals_first_id_seq;
ALTER TABLE journals_first
    ALTER id DROP IDENTITY, DROP CONSTRAINT journals_first_pkey, DROP CONSTRAINT journals_first_key_key;

CREATE INDEX journals_by_checkout ON journals (checkout_id) WHERE checkout_id IS NOT NULL;
CREATE INDEX journals_by_cause ON journals (cause_id) WHERE checkout_id IS NULL;
CREATE INDEX journals_by_time ON journals USING brin (posted_at) WITH (autosummarize = on);

CREATE TRIGGER append_only BEFORE UPDATE OR DELETE ON journals FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER no_truncate BEFORE TRUNCATE ON journals FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

-- A reversal has the kind of the journal that it reverses, and is recognised by its key's prefix.
CREATE TRIGGER approved BEFORE INSERT ON journals FOR EACH ROW
    WHEN (
        NEW.kind IN ('adjustment', 'top_up', 'tax_deposit', 'withdrawal', 'opening') AND NOT NEW.key ^@ 'import_withdrawn:'
    )
    EXECUTE FUNCTION require_approval('adjustment', 'top_up', 'tax_deposit', 'input_credit', 'withdrawal', 'opening');
CREATE TRIGGER reversal_approved BEFORE INSERT ON journals FOR EACH ROW WHEN (NEW.key ^@ 'import_withdrawn:')
    EXECUTE FUNCTION require_approval('withdraw_import');

CALL partition_by_year('journals');

-- A view follows a table that is renamed.
DO $$
BEGIN
    EXECUTE 'CREATE OR REPLACE VIEW restore_signals AS '
        || replace(pg_get_viewdef('restore_signals'), 'journals_first', 'journals');
END $$;
