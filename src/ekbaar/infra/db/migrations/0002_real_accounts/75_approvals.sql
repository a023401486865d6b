-- Limits on what one operator does alone.

CREATE INDEX approvals_unchecked ON approvals (maker_id, decided_at) WHERE status = 'UNCHECKED';

-- Rule: an operator changes a tax rate only with a checker. An application's actor ends with its key, in brackets.
CREATE TRIGGER approved BEFORE INSERT ON tax_rates
    FOR EACH ROW WHEN (current_setting('ekbaar.actor', true) ~ '^operator [^ ]+$')
    EXECUTE FUNCTION require_approval('tax_rate');
