-- Cash cover nets only the sellers who have an account in debit. The index is on a flag, and not on
-- `balance_paise > 0`, so that an update which keeps a balance's sign writes no index entry.
ALTER TABLE balances
    ADD COLUMN is_seller_debit boolean GENERATED ALWAYS AS (account ^@ 'seller_' AND balance_paise > 0) STORED;
CREATE INDEX sellers_in_debit ON balances (account) WHERE is_seller_debit;

-- Search finds a transfer that is booked and not yet on a statement. A payout is found by its own UTR.
CREATE INDEX uncleared_bank_items ON bank_items (reference) WHERE cleared_on IS NULL AND NOT kind ^@ 'payout_';
