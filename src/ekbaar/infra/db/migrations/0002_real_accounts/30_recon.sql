-- Fees that a provider bills separately, and settlement lines whose net is not their amount less their fee.

ALTER TABLE settlement_lines
    ADD billed_paise      bigint NOT NULL DEFAULT 0,  -- charged, but not taken from the batch
    ADD unexplained_paise bigint NOT NULL DEFAULT 0;  -- what its net has beyond all that, which is in suspense
CREATE INDEX settlement_lines_odd ON settlement_lines (id) WHERE unexplained_paise <> 0;

ALTER TABLE batches DROP net_paise;
ALTER TABLE batches
    ADD billed_paise      bigint NOT NULL DEFAULT 0,
    ADD unexplained_paise bigint NOT NULL DEFAULT 0,
    ADD collected_paise   bigint NOT NULL DEFAULT 0,  -- what its adjustments took for fees that were billed before
    ADD net_paise         bigint NOT NULL GENERATED ALWAYS AS (
        gross_paise - fee_paise - gst_paise - own_fee_paise - own_gst_paise + billed_paise + unexplained_paise
    ) STORED;

-- For the last two, `about` is the provider's payable account: the line paid what was billed, or paid in advance.
ALTER TABLE bank_lines
    DROP CONSTRAINT bank_lines_outcome_check,
    ADD CONSTRAINT bank_lines_outcome_check
        CHECK (outcome IN ('journal', 'batch', 'rule', 'suspense', 'history', 'fees', 'credits'));

-- Rule: paying what was billed has a provider, and no GST, which was booked with the fee.
ALTER TABLE bank_rules
    ADD provider text,
    ADD CONSTRAINT bank_rules_payable CHECK (
        (account = 'provider_payable') = (provider IS NOT NULL) AND (provider IS NULL OR gst_bps = 0)
    );
