-- The double-entry ledger. Amounts are paise: a debit is positive and a credit negative.

CREATE TABLE journals (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- Rule: a fact is booked once.
    key         text COLLATE "C" NOT NULL UNIQUE,
    kind        text NOT NULL,
    cause_id    text COLLATE "C" NOT NULL,
    checkout_id text COLLATE "C",
    reference   text COLLATE "C",  -- the bank's or the aggregator's, where money moved there
    occurred_at timestamptz NOT NULL,
    posted_at   timestamptz NOT NULL,  -- where it counts: when it occurred, unless that month was locked
    recorded_at timestamptz NOT NULL,
    line_count  integer NOT NULL CHECK (line_count >= 2)
);
CREATE INDEX journals_by_checkout ON journals (checkout_id) WHERE checkout_id IS NOT NULL;
CREATE INDEX journals_by_cause ON journals (cause_id) WHERE checkout_id IS NULL;

-- Nothing is posted before the latest of these.
CREATE TABLE month_locks (
    id         text PRIMARY KEY,  -- the month, as 2027-03
    ends_at    timestamptz NOT NULL,
    locked_at  timestamptz NOT NULL CHECK (locked_at >= ends_at),
    loose_ends jsonb NOT NULL,  -- what was still to come
    despite    text CHECK (despite IS NOT NULL OR loose_ends = '[]')
);

CREATE TABLE entries (
    journal_id   bigint NOT NULL,
    posted_at    timestamptz NOT NULL,
    amount_paise bigint NOT NULL CHECK (amount_paise <> 0),
    line         integer NOT NULL CHECK (line >= 1),
    account      text COLLATE "C" NOT NULL,
    PRIMARY KEY (journal_id, line)
);
-- The WHERE leaves out no row. It keeps a plan that is made while the table is empty from walking this whole index
-- to find a journal's lines. Other indexes that end in a table's key do the same.
CREATE INDEX entries_by_account ON entries (account, posted_at, journal_id, line) INCLUDE (amount_paise)
    WHERE account IS NOT NULL;
CREATE INDEX entries_by_time ON entries USING brin (posted_at) WITH (autosummarize = on);

-- An account's balance is its row here plus its rows in balance_changes. Posting only adds changes, so
-- no two postings wait on the same row; a worker folds the changes in afterwards.
CREATE TABLE balances (
    account       text COLLATE "C" PRIMARY KEY,
    balance_paise bigint NOT NULL
) WITH (fillfactor = 70);

CREATE TABLE balance_changes (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    account      text COLLATE "C" NOT NULL,
    amount_paise bigint NOT NULL
);
CREATE INDEX balance_changes_by_account ON balance_changes (account);

-- Journals and trail entries that have yet to be sealed into the hash chain. Their writer lists them here.
-- No trigger does it for them, so a row that is inserted by hand is never sealed, and the audit names it.
CREATE TABLE unsealed (
    subject   text COLLATE "C" NOT NULL,  -- the table
    first_id  bigint NOT NULL,
    row_count integer NOT NULL,
    ids       int8multirange NOT NULL,
    PRIMARY KEY (subject, first_id)
);

-- Rule: a journal arrives in one statement with all of its lines, they sum to zero, and its month is open.
CREATE FUNCTION check_new_journals() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    bad text;
BEGIN
    SELECT added.key INTO bad
    FROM added, LATERAL (
        SELECT count(*) AS lines, sum(amount_paise) AS total FROM entries WHERE journal_id = added.id
    ) AS booked
    WHERE booked.lines <> added.line_count OR booked.total <> 0;
    IF FOUND THEN
        RAISE EXCEPTION 'journal % is unbalanced or incomplete', bad USING ERRCODE = 'check_violation';
    END IF;
    SELECT key INTO bad FROM added WHERE posted_at < (SELECT max(ends_at) FROM month_locks);
    IF FOUND THEN
        RAISE EXCEPTION 'journal % falls in a locked month', bad USING ERRCODE = 'check_violation';
    END IF;
    RETURN NULL;
END $$;

-- Rule: no line is added to an old journal. Its lines 1 to line_count are taken, and no other is allowed.
CREATE FUNCTION check_new_entries() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM added GROUP BY journal_id, posted_at
    HAVING max(line) > coalesce(
        (SELECT line_count FROM journals WHERE id = added.journal_id AND posted_at = added.posted_at), 0
    );
    IF FOUND THEN
        RAISE EXCEPTION 'a line can be written only with its journal' USING ERRCODE = 'check_violation';
    END IF;
    INSERT INTO balance_changes (account, amount_paise)
    SELECT account, sum(amount_paise) FROM added GROUP BY account;
    RETURN NULL;
END $$;

CREATE TRIGGER balanced AFTER INSERT ON journals REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION check_new_journals();
CREATE TRIGGER with_its_journal AFTER INSERT ON entries REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION check_new_entries();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON journals
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON entries
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON month_locks
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
