-- What the database checks and writes when journals are posted.
-- No statement here names both a transition table and a real one, since Citus could not run it.

DROP FUNCTION check_new_journals, check_new_entries, await_matching, tally_money;
ALTER TABLE balance_changes DROP id;

-- It runs as the owner, because the service's role cannot write `journal_keys` or `entries_after_checkpoint`.
CREATE FUNCTION post_entries() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    ids bigint[];
    times timestamptz[];
    line_counts integer[];  -- NULL for a journal whose new lines do not balance, or are not numbered 1, 2, 3...
    earliest timestamptz;
    bad bigint;
    accounts text[];
    amounts bigint[];
    outside entries[];
    payable entries[];
BEGIN
    SELECT array_agg(journal_id), array_agg(posted_at), array_agg(line_count), min(posted_at)
    INTO ids, times, line_counts, earliest FROM (
        SELECT journal_id, posted_at, CASE
            WHEN sum(amount_paise) = 0 AND max(line) = count(*) AND count(DISTINCT line) = count(*) THEN count(*)
        END AS line_count
        FROM added GROUP BY journal_id, posted_at
    ) AS by_journal;

    -- Rule: a journal's lines all arrive in one statement, have its `posted_at`, and sum to zero.
    -- A second set of lines for a journal, or a second journal with a key, breaks a unique index of `journal_keys`.
    WITH checked AS (
        SELECT id, posted_at, (
            SELECT key FROM journals
            WHERE id = given.id AND posted_at = given.posted_at AND line_count = given.line_count
        ) AS key
        FROM unnest(ids, times, line_counts) AS given (id, posted_at, line_count)
    ), booked AS (
        INSERT INTO journal_keys SELECT * FROM checked WHERE key IS NOT NULL
    )
    SELECT id INTO bad FROM checked WHERE key IS NULL;
    IF FOUND THEN
        RAISE EXCEPTION 'the lines of journal % are unbalanced, incomplete or not its own', bad
            USING ERRCODE = 'check_violation';
    END IF;

    -- Rule: a journal's month is open.
    IF earliest < (SELECT max(ends_at) FROM month_locks) THEN
        RAISE EXCEPTION 'a journal of % falls in a locked month', ist_day(earliest) USING ERRCODE = 'check_violation';
    END IF;

    SELECT array_agg(account), array_agg(paise) INTO accounts, amounts
    FROM (SELECT account, sum(amount_paise) AS paise FROM added GROUP BY account) AS by_account;
    INSERT INTO balance_changes (account, amount_paise) SELECT * FROM unnest(accounts, amounts);

    SELECT array_agg(ROW(added.*)::entries) FILTER (WHERE account ^@ 'provider_receivable:' OR account ^@ 'bank:'),
           array_agg(ROW(added.*)::entries) FILTER (WHERE account ^@ 'seller_payable:')
    INTO outside, payable FROM added;

    -- Rule: whatever is posted against an aggregator or a bank waits to be matched, whoever posted it.
    IF outside IS NOT NULL THEN
        WITH moved AS (
            SELECT journal_id, split_part(account, ':', 1) AS family, split_part(account, ':', 2) AS owner,
                   amount_paise, posted_at, ist_day(posted_at) AS day, journal.*
            FROM unnest(outside) AS entry, LATERAL (
                SELECT kind, cause_id, checkout_id, reference FROM journals
                WHERE id = entry.journal_id AND posted_at = entry.posted_at LIMIT 1
            ) AS journal
        ), at_bank AS (
            INSERT INTO bank_items (journal_id, account, day, amount_paise, kind, cause_id, reference)
            SELECT journal_id, owner, day, amount_paise, kind, cause_id, upper(reference)
            FROM moved WHERE family = 'bank'
        ), at_aggregator AS (
            INSERT INTO receivables (journal_id, amount_paise, day, provider, kind, reference, checkout_id, cause_id)
            SELECT journal_id, amount_paise, day, owner, line_kind_of(kind), reference, checkout_id, cause_id
            FROM moved WHERE family <> 'bank' AND checkout_id IS NOT NULL
        )
        INSERT INTO money_changes
        SELECT day, tallied_kind(kind, journal_id, posted_at), sum(amount_paise) FROM moved GROUP BY 1, 2;
    END IF;

    IF payable IS NOT NULL THEN
        INSERT INTO entries_after_checkpoint SELECT journal_id, line, account, posted_at FROM unnest(payable);
    END IF;
    RETURN NULL;
END $$;
-- Otherwise any role could attach it to a temporary table, and have an entry counted twice.
REVOKE EXECUTE ON FUNCTION post_entries FROM PUBLIC;
CREATE TRIGGER post_entries AFTER INSERT ON entries REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION post_entries();

-- Rule: a journal is committed only with its lines. This waits for the commit, since Citus writes one table at a time.
CREATE FUNCTION check_journal_has_lines() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM journal_keys WHERE journal_id = NEW.id AND posted_at = NEW.posted_at;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'journal % has no lines', NEW.key USING ERRCODE = 'check_violation';
    END IF;
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER balanced AFTER INSERT ON journals DEFERRABLE INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION check_journal_has_lines();

-- The argument is 1 for balances as they are after the change, and -1 for balances as they were.
CREATE OR REPLACE FUNCTION tally_families() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    changes family_balances[] := ARRAY(
        SELECT ROW(
            split_part(account, ':', 1),
            TG_ARGV[0]::int * sum(greatest(balance_paise, 0)), TG_ARGV[0]::int * sum(greatest(-balance_paise, 0))
        )::family_balances
        FROM changed GROUP BY split_part(account, ':', 1)
    );
BEGIN
    INSERT INTO family_balances AS total SELECT * FROM unnest(changes)
    ON CONFLICT (family) DO UPDATE SET debit_paise = total.debit_paise + excluded.debit_paise,
                                       credit_paise = total.credit_paise + excluded.credit_paise;
    RETURN NULL;
END $$;

-- `not_behind_trail` refuses TRUNCATE.
CREATE OR REPLACE TRIGGER append_only BEFORE UPDATE OR DELETE ON month_locks
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

-- Creating the trigger `post_entries` locked `entries`, so nothing is posted until this commits.
INSERT INTO checkpoints
SELECT account, sum(amount_paise) FROM entries
WHERE account >= 'seller_payable:' AND account < 'seller_payable;' GROUP BY account;

-- The kind under which a journal counts in `money_tallies`. A refund by bank transfer is booked as a payout, and is
-- told from a seller's by its accounts.
CREATE FUNCTION tallied_kind(kind text, journal bigint, posted timestamptz) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT kind ^@ 'payout_' THEN
        RETURN kind;
    END IF;
    RETURN (
        SELECT CASE WHEN bool_or(account IN ('payout_in_transit', 'buyer_payable', 'suspense')) THEN 'refund_' ELSE '' END
        FROM entries WHERE journal_id = journal AND posted_at = posted
    ) || kind;
END $$;
