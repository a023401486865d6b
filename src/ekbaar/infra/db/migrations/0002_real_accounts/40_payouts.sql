-- Manual verification of bank accounts, and payout fees that are billed later. `dropped_at` is the penny drop's time.

ALTER TABLE bank_accounts ADD COLUMN dropped_at timestamptz;
CREATE INDEX bank_accounts_verifying ON bank_accounts (provider) WHERE status = 'VERIFYING' AND is_current IS TRUE;

-- Rule: verifying an account that awaits review, or was rejected, needs a maker and a checker.
DROP TRIGGER override_approved ON bank_accounts;
CREATE TRIGGER override_approved BEFORE UPDATE ON bank_accounts FOR EACH ROW
    WHEN (NEW.status = 'VERIFIED' AND OLD.status <> 'VERIFIED' AND OLD.reason IS NOT NULL)
    EXECUTE FUNCTION require_approval('name_override', 'verify_account');

ALTER TABLE payouts ADD COLUMN is_fee_billed_later boolean DEFAULT false;
ALTER TABLE payouts ALTER COLUMN is_fee_billed_later DROP DEFAULT;
UPDATE payouts SET is_fee_billed_later = NULL WHERE status = 'PENDING' AND fee_journals = 0;
-- Rule: a fee is reversed to the account that it was booked against.
CREATE TRIGGER same_billing BEFORE UPDATE ON payouts FOR EACH ROW
    WHEN (OLD.is_fee_billed_later IS DISTINCT FROM NEW.is_fee_billed_later AND OLD.fee_journals > 0)
    EXECUTE FUNCTION refuse_change();
