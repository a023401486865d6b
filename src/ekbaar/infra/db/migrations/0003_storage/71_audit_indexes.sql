-- By these the audit finds the rows of one part. A payment adds to none of them.

CREATE INDEX seals_by_ids ON seals USING gist (ids);
CREATE INDEX closing_balances_in_order ON closing_balances ((month_id || ' ' || account));
CREATE INDEX running_balances_by_journal ON running_balances (journal_id);
CREATE INDEX bank_lines_of_history ON bank_lines (account) INCLUDE (amount_paise) WHERE outcome = 'history';
