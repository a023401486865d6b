-- Running totals, so that a page of figures reads thousands of rows and not a day's lakhs.
-- As with balances, a total is its row plus its changes. Triggers only add changes, so no capture waits on a
-- shared row, and a worker folds them in.

-- Attempts by the five minutes in which they began, and by how they now stand.
CREATE TABLE attempt_changes (
    slot     timestamptz NOT NULL,
    provider text COLLATE "C" NOT NULL,
    method   text COLLATE "C" NOT NULL,
    pending  integer NOT NULL,
    paid     integer NOT NULL,
    failed   integer NOT NULL
);
CREATE TABLE attempt_tallies (LIKE attempt_changes, PRIMARY KEY (slot, provider, method)) WITH (fillfactor = 70);

CREATE FUNCTION tally_attempt() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    paid integer := (NEW.charge_id IS NOT NULL)::int - (OLD.charge_id IS NOT NULL)::int;
    failed integer := (NEW.status = 'FAILED')::int - (OLD.status IS NOT DISTINCT FROM 'FAILED')::int;
BEGIN
    INSERT INTO attempt_changes VALUES (
        date_bin('5 minutes', NEW.created_at, 'epoch'), NEW.provider, NEW.method,
        (TG_OP = 'INSERT')::int - paid - failed, paid, failed
    );
    RETURN NULL;
END $$;
CREATE TRIGGER tally_begun AFTER INSERT ON payments FOR EACH ROW EXECUTE FUNCTION tally_attempt();
CREATE TRIGGER tally_ended AFTER UPDATE OF status ON payments FOR EACH ROW
    WHEN (OLD.status <> NEW.status AND NEW.status <> 'PENDING') EXECUTE FUNCTION tally_attempt();

-- What came to us or left us, by day and kind of journal. Money in is positive.
CREATE TABLE money_changes (
    day          date NOT NULL,
    kind         text COLLATE "C" NOT NULL,
    amount_paise bigint NOT NULL
);
CREATE TABLE money_tallies (LIKE money_changes, PRIMARY KEY (day, kind)) WITH (fillfactor = 70);

CREATE FUNCTION tally_money() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO money_changes
    SELECT ist_day(posted_at), (SELECT kind FROM journals WHERE id = journal_id), sum(amount_paise)
    FROM added WHERE account ^@ 'provider_receivable:' OR account ^@ 'bank:' GROUP BY 1, 2;
    RETURN NULL;
END $$;
CREATE TRIGGER in_tallies AFTER INSERT ON entries REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION tally_money();

-- The trial balance of the table `balances`. Only the worker that folds balances changes that, and so this.
CREATE TABLE family_balances (
    family       text COLLATE "C" PRIMARY KEY,
    debit_paise  bigint NOT NULL,
    credit_paise bigint NOT NULL
) WITH (fillfactor = 30);

-- The argument is 1 for balances as they now are, and -1 for balances as they were.
CREATE FUNCTION tally_families() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO family_balances AS total
    SELECT split_part(account, ':', 1),
           TG_ARGV[0]::int * sum(greatest(balance_paise, 0)), TG_ARGV[0]::int * sum(greatest(-balance_paise, 0))
    FROM changed GROUP BY 1
    ON CONFLICT (family) DO UPDATE SET debit_paise = total.debit_paise + excluded.debit_paise,
                                       credit_paise = total.credit_paise + excluded.credit_paise;
    RETURN NULL;
END $$;
CREATE TRIGGER tally_added AFTER INSERT ON balances REFERENCING NEW TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION tally_families(1);
CREATE TRIGGER tally_new AFTER UPDATE ON balances REFERENCING NEW TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION tally_families(1);
CREATE TRIGGER tally_old AFTER UPDATE ON balances REFERENCING OLD TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION tally_families('-1');
CREATE TRIGGER tally_removed AFTER DELETE ON balances REFERENCING OLD TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION tally_families('-1');
