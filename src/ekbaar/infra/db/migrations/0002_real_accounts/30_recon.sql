-- Fees that a provider bills separately, and settlement lines whose net is not their amount less their fee.

ALTER TABLE settlement_lines
    ADD billed_paise      bigint NOT NULL DEFAULT 0,  -- fees billed separately, not deducted from the batch
    ADD unexplained_paise bigint NOT NULL DEFAULT 0;  -- the part of the net that nothing explains; in suspense
CREATE INDEX settlement_lines_odd ON settlement_lines (id) WHERE unexplained_paise <> 0;

ALTER TABLE batches DROP net_paise;
ALTER TABLE batches
    ADD billed_paise      bigint NOT NULL DEFAULT 0,
    ADD unexplained_paise bigint NOT NULL DEFAULT 0,
    ADD collected_paise   bigint NOT NULL DEFAULT 0,  -- deducted by adjustments, for fees billed earlier
    ADD net_paise         bigint NOT NULL GENERATED ALWAYS AS (
        gross_paise - fee_paise - gst_paise - own_fee_paise - own_gst_paise + billed_paise + unexplained_paise
    ) STORED;

-- For 'fees' (a bill paid) and 'credits' (paid in advance), `about` is the provider's payable account.
ALTER TABLE bank_lines
    DROP CONSTRAINT bank_lines_outcome_check,
    ADD CONSTRAINT bank_lines_outcome_check
        CHECK (outcome IN ('journal', 'batch', 'rule', 'suspense', 'history', 'fees', 'credits'));

-- Rule: a bank rule that pays a provider's bill names the provider, and has no GST, which was booked with the fee.
ALTER TABLE bank_rules
    ADD provider text,
    ADD CONSTRAINT bank_rules_payable CHECK (
        (account = 'provider_payable') = (provider IS NOT NULL) AND (provider IS NULL OR gst_bps = 0)
    );
