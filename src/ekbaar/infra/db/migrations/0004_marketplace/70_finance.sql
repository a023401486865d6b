-- What finance has done, kept on the thing that it concerns.

-- `adjusted_by` is the approval that took the line's money out of suspense. Its `outcome` stays, so that later data can
-- still explain it. `rule_id` is the rule that booked it, which for a provider's bill is not in `about`.
ALTER TABLE bank_lines ADD adjusted_by text COLLATE "C", ADD rule_id text COLLATE "C";
UPDATE bank_lines SET rule_id = about WHERE outcome = 'rule';
CREATE INDEX bank_lines_by_rule ON bank_lines (rule_id) WHERE rule_id IS NOT NULL;
CREATE INDEX bank_lines_adjusted ON bank_lines (adjusted_by) WHERE outcome = 'suspense' AND adjusted_by IS NOT NULL;
CREATE INDEX bank_lines_unexplained ON bank_lines (id)
    WHERE (outcome IS NULL OR outcome = 'suspense') AND adjusted_by IS NULL;

-- Receivables that an adjustment has taken off the ledger. Each stays in `receivables`, in case it settles after all.
CREATE TABLE written_off (
    journal_id  bigint PRIMARY KEY,
    approval_id text COLLATE "C" NOT NULL
);

-- A line in suspense has a case of its own, or else shares its day's.
CREATE FUNCTION case_of_bank_line(line bank_lines) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT case_id FROM findings
    WHERE subject IN ('bln_' || line.id, line.account || ':' || line.day) AND kind = 'bank_line_unknown'
    ORDER BY subject <> 'bln_' || line.id LIMIT 1
$$;

-- Rule: an adjustment that closes a case settles the case's items only if it moves exactly their amount.
CREATE FUNCTION settle_by_adjustment(closed_id text, approved_id text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    closed cases := (SELECT cases FROM cases WHERE id = closed_id COLLATE "C");
    debit_paise bigint := (
        SELECT sum(line.amount_paise) FROM approvals, jsonb_to_recordset(lines) AS line (account text, amount_paise bigint)
        WHERE id = approved_id COLLATE "C" AND line.account = CASE closed.kind
            WHEN 'not_settled' THEN 'provider_receivable:' || (closed.ours ->> 'provider') ELSE 'suspense'
        END
    );
BEGIN
    IF debit_paise IS NULL THEN
        RETURN;
    ELSIF closed.kind = 'bank_line_unknown' THEN
        WITH its AS MATERIALIZED (
            SELECT id, amount_paise FROM bank_lines AS line
            WHERE account = (closed.theirs ->> 'account') COLLATE "C" AND day = (closed.theirs ->> 'day')::date
              AND outcome = 'suspense' AND adjusted_by IS NULL AND case_of_bank_line(line) = closed_id
        )
        UPDATE bank_lines SET adjusted_by = approved_id
        WHERE id = ANY(ARRAY(SELECT id FROM its)) AND (SELECT sum(amount_paise) FROM its) = debit_paise;
    ELSIF closed.kind = 'suspense_unexplained' AND closed.subject = 'suspense:' || -debit_paise THEN
        -- It held whatever the cases closed before it had left in suspense.
        UPDATE bank_lines AS line SET adjusted_by = approved_id
        WHERE outcome = 'suspense' AND adjusted_by IS NULL
          AND (SELECT closed_at FROM cases WHERE id = case_of_bank_line(line) COLLATE "C") <= closed.opened_at;
    ELSIF closed.kind = 'not_settled' THEN
        WITH its AS MATERIALIZED (
            SELECT journal_id, amount_paise FROM receivables
            WHERE provider = closed.ours ->> 'provider' AND day = (closed.ours ->> 'day')::date
              AND reopened_from IS NULL AND closed.subject = coalesce((
                  SELECT subject FROM findings WHERE subject = cause_id || ':' || journal_id AND kind = 'not_settled'
              ), provider || ':' || day)
        )
        INSERT INTO written_off SELECT journal_id, approved_id FROM its
        WHERE (SELECT sum(amount_paise) FROM its) = -debit_paise ON CONFLICT DO NOTHING;
    END IF;
END $$;

SELECT count(settle_by_adjustment(case_id, approval_id)) FROM (
    SELECT cases.id AS case_id, approvals.id AS approval_id
    FROM cases JOIN approvals ON resolution = 'Settled by ' || approvals.id || '.'
    WHERE approvals.kind = 'adjustment' AND status = 'APPROVED' AND approvals.summary LIKE '%' || cases.id || '%'
      AND NOT EXISTS (  -- its exact opposite, booked later with no case
          SELECT FROM approvals AS later
          WHERE later.kind = 'adjustment' AND later.status = 'APPROVED' AND later.decided_at > approvals.decided_at
            AND later.summary ^@ 'Book this journal.' AND jsonb_array_length(later.lines) = jsonb_array_length(approvals.lines)
            AND later.lines @> (
                SELECT jsonb_agg(jsonb_build_object('account', account, 'amount_paise', -amount_paise))
                FROM jsonb_to_recordset(approvals.lines) AS line (account text, amount_paise bigint)
            )
      )
    ORDER BY closed_at
) AS adjusted;

-- The approval behind each journal that operators booked.
CREATE TABLE approved_journals (
    journal_key text COLLATE "C" PRIMARY KEY,
    approval_id text COLLATE "C" NOT NULL
);
INSERT INTO approved_journals
SELECT key, approval.id
FROM (SELECT id, kind, summary FROM approvals WHERE status = 'APPROVED') AS approval, LATERAL (
    SELECT CASE
        WHEN kind = 'adjustment' THEN 'adjustment:' || id
        WHEN kind IN ('top_up', 'withdrawal') THEN kind || ':' || substring(summary FROM 'UTR (\S+)\.$')
        WHEN kind = 'tax_deposit' THEN kind || ':' || substring(summary FROM 'UTR (\S+)\.$') || ':' || (
            SELECT min(account) FROM approvals, jsonb_to_recordset(lines) AS line (account text)
            WHERE id = approval.id AND account LIKE '%\_payable%'
        )
        WHEN kind = 'match' THEN 'bank_line_explained:' || substring(summary FROM '^Match (bln_[0-9]+)')
    END AS key
    UNION ALL SELECT key FROM journal_keys WHERE kind = 'opening' AND key >= 'opening:' AND key < 'opening;'
) AS booked
WHERE key IS NOT NULL ON CONFLICT DO NOTHING;

-- What a sheet of opening balances holds, so that its checker's page need not read the sheet.
CREATE TABLE opening_previews (
    id       text COLLATE "C" PRIMARY KEY REFERENCES source_files,
    totals   jsonb NOT NULL,
    balances jsonb NOT NULL,
    sellers  jsonb NOT NULL
);

-- For each reason, the sellers who are owed the most among those that a run left out.
CREATE TABLE left_out_sellers (
    run_id       text COLLATE "C" NOT NULL REFERENCES payout_runs,
    seller_id    text COLLATE "C" NOT NULL,
    reason       text NOT NULL,
    amount_paise bigint NOT NULL,
    PRIMARY KEY (run_id, seller_id)
);
CREATE INDEX payouts_pending_by_run ON payouts (run_id) WHERE status = 'PENDING' AND run_id IS NOT NULL;
