-- The days after `through` that have been fetched, while an earlier one is still being retried.
ALTER TABLE settlement_pulls ADD fetched date[] NOT NULL DEFAULT '{}';

CREATE INDEX settlement_lines_billed_refunds ON settlement_lines (batch) WHERE kind = 'refund' AND billed_paise <> 0;
