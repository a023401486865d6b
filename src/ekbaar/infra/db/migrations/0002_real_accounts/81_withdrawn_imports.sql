-- Withdrawing an import. Its lines are deleted and its journals reversed. The source file is kept.

ALTER TABLE originals
    ADD withdrawn_at timestamptz,
    ADD withdrawn_by text COLLATE "C" REFERENCES approvals,
    ADD CHECK ((withdrawn_at IS NULL) = (withdrawn_by IS NULL)),
    DROP CONSTRAINT originals_sha256_key;
-- Rule: a file is imported once. One that was withdrawn may be imported again.
CREATE UNIQUE INDEX source_files_by_hash ON originals (sha256) WHERE withdrawn_at IS NULL;

-- Rule: withdrawing an import, deleting its lines and reversing its journals each need an approval.
CREATE TRIGGER withdrawal_approved BEFORE UPDATE OF withdrawn_at, withdrawn_by ON originals
    FOR EACH ROW EXECUTE FUNCTION require_approval('withdraw_import');

DROP TRIGGER as_the_bank_gave_it ON bank_lines;
CREATE TRIGGER as_the_bank_gave_it BEFORE UPDATE OF account, day, amount_paise, utr, narration OR TRUNCATE ON bank_lines
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER withdrawal_approved BEFORE DELETE ON bank_lines
    FOR EACH STATEMENT EXECUTE FUNCTION require_approval('withdraw_import');

DROP TRIGGER append_only ON settlement_lines;
CREATE TRIGGER as_the_aggregator_gave_it BEFORE UPDATE OR TRUNCATE ON settlement_lines
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER withdrawal_approved BEFORE DELETE ON settlement_lines
    FOR EACH STATEMENT EXECUTE FUNCTION require_approval('withdraw_import');
