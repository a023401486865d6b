-- What lets the audit work a part at a time, resume, and start from where the last one ended.

CREATE TABLE audit_state (
    is_only                boolean PRIMARY KEY DEFAULT true CHECK (is_only),
    -- Rule: one audit runs at a time. Each lease has the next number, so an audit that lost its own cannot save.
    lease                  bigint NOT NULL DEFAULT 0,
    leased_until           timestamptz,
    checkpoint             jsonb NOT NULL DEFAULT '{}',
    unfinished_full        jsonb,
    unfinished_incremental jsonb
);
INSERT INTO audit_state DEFAULT VALUES;

-- The parts of the books in which a fault was found. Every audit checks them again.
CREATE TABLE failed_checks (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    task   jsonb NOT NULL
);
CREATE UNIQUE INDEX one_row_per_failed_check ON failed_checks (jsonb_hash_extended(task, 0));

-- Each account's sum of entries. The service's role can read these two tables, but not write them.
CREATE TABLE entry_sums (
    generation     bigint NOT NULL,
    paise          bigint NOT NULL,
    adjusted_paise bigint NOT NULL,  -- the part that was booked by adjustments
    account        text COLLATE "C" NOT NULL,
    PRIMARY KEY (generation, account)
) WITH (fillfactor = 70);

CREATE TABLE entry_sums_progress (
    is_only           boolean PRIMARY KEY DEFAULT true CHECK (is_only),
    generation        bigint NOT NULL DEFAULT 1,  -- the one in use. A recount builds the next
    counted_through   bigint NOT NULL DEFAULT -9223372036854775808,
    recounted_through bigint NOT NULL DEFAULT -9223372036854775808
);
INSERT INTO entry_sums_progress DEFAULT VALUES;

CREATE FUNCTION sum_entries(after bigint, through bigint)
RETURNS TABLE (account text, paise bigint, adjusted_paise bigint) LANGUAGE plpgsql STABLE AS $$
DECLARE
    adjustments bigint[] := ARRAY(SELECT id FROM journals WHERE id > after AND id <= through AND kind = 'adjustment');
BEGIN
    RETURN QUERY
    SELECT entries.account, sum(amount_paise)::bigint,
           coalesce(sum(amount_paise) FILTER (WHERE journal_id = ANY(adjustments)), 0)::bigint
    FROM entries WHERE journal_id > after AND journal_id <= through GROUP BY 1;
END $$;

-- The only way to add to the sums. It reads the entries itself, so it is safe for the service to call.
CREATE FUNCTION advance_entry_sums(is_recount boolean, at_most integer) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    progress entry_sums_progress;
    after bigint;
    through bigint;
    counted bigint;
BEGIN
    SELECT * INTO STRICT progress FROM entry_sums_progress FOR UPDATE;
    after := CASE WHEN is_recount THEN progress.recounted_through ELSE progress.counted_through END;
    SELECT coalesce(max(id), after), count(*) INTO through, counted FROM (
        SELECT id FROM journals
        WHERE id > after
          AND id <= (SELECT final_through FROM seals WHERE subject = 'journals' ORDER BY number DESC LIMIT 1)
        ORDER BY id LIMIT at_most
    ) AS next;

    INSERT INTO entry_sums AS total (generation, account, paise, adjusted_paise)
    SELECT progress.generation + is_recount::int, * FROM sum_entries(after, through)
    ON CONFLICT (generation, account) DO UPDATE
    SET paise = total.paise + excluded.paise, adjusted_paise = total.adjusted_paise + excluded.adjusted_paise;

    IF NOT is_recount THEN
        UPDATE entry_sums_progress SET counted_through = through;
    ELSIF counted < at_most THEN
        DELETE FROM entry_sums WHERE generation = progress.generation;
        UPDATE entry_sums_progress
        SET generation = generation + 1, counted_through = through, recounted_through = DEFAULT;
    ELSE
        UPDATE entry_sums_progress SET recounted_through = through;
    END IF;
    RETURN counted;
END $$;

CREATE FUNCTION restart_recount() RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    in_use bigint;
BEGIN
    UPDATE entry_sums_progress SET recounted_through = DEFAULT RETURNING generation INTO STRICT in_use;
    DELETE FROM entry_sums WHERE generation > in_use;
END $$;

-- Closing balances never change, so they come from the entries, and not from a cache that the service can write.
CREATE FUNCTION store_closing_balances() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    INSERT INTO closing_balances
    SELECT NEW.id, account, sum(paise) FROM (
        SELECT account, paise FROM entry_sums WHERE generation = (SELECT generation FROM entry_sums_progress)
        UNION ALL
        SELECT account COLLATE "C", paise
        FROM sum_entries((SELECT counted_through FROM entry_sums_progress), 9223372036854775807)
        UNION ALL
        SELECT account, -amount_paise FROM entries WHERE posted_at >= NEW.ends_at
    ) AS parts GROUP BY account HAVING sum(paise) <> 0;
    RETURN NULL;
END $$;
CREATE TRIGGER with_closing_balances AFTER INSERT ON month_locks
    FOR EACH ROW EXECUTE FUNCTION store_closing_balances();

REVOKE ALL ON FUNCTION advance_entry_sums, restart_recount, store_closing_balances FROM PUBLIC;
