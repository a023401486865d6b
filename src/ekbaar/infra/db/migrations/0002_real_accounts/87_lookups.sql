-- Cash cover nets only the sellers who have an account in debit. This has both of their `balances` side by side, so
-- that thousands of them are a few pages and not two look-ups each. A debit is positive.
CREATE TABLE sellers_in_debit (
    seller_id     text COLLATE "C" PRIMARY KEY,
    held_paise    bigint NOT NULL,
    payable_paise bigint NOT NULL
);

CREATE FUNCTION find_sellers_in_debit(seller_ids text[]) RETURNS SETOF sellers_in_debit LANGUAGE sql STABLE AS $$
    SELECT * FROM (
        SELECT id, coalesce((SELECT balance_paise FROM balances WHERE account = 'seller_held:' || id), 0) AS held,
               coalesce((SELECT balance_paise FROM balances WHERE account = 'seller_payable:' || id), 0) AS payable
        FROM (SELECT DISTINCT unnest(seller_ids) COLLATE "C" AS id) AS named OFFSET 0
    ) AS sellers WHERE held > 0 OR payable > 0
$$;

CREATE FUNCTION note_sellers_in_debit() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    seller_ids text[] := ARRAY(
        SELECT id FROM changed, split_part(account, ':', 2) AS id
        WHERE account ^@ 'seller_'
          AND (balance_paise > 0 OR (SELECT true FROM sellers_in_debit WHERE seller_id = id))
    );
BEGIN
    IF seller_ids <> '{}' THEN
        DELETE FROM sellers_in_debit WHERE seller_id = ANY(seller_ids);
        INSERT INTO sellers_in_debit SELECT * FROM find_sellers_in_debit(seller_ids);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER debit_added AFTER INSERT ON balances REFERENCING NEW TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION note_sellers_in_debit();
CREATE TRIGGER debit_changed AFTER UPDATE ON balances REFERENCING NEW TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION note_sellers_in_debit();
CREATE TRIGGER debit_removed AFTER DELETE ON balances REFERENCING OLD TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION note_sellers_in_debit();

-- What that table should hold.
CREATE VIEW true_sellers_in_debit AS SELECT * FROM find_sellers_in_debit(ARRAY(
    SELECT split_part(account, ':', 2) FROM balances WHERE account ^@ 'seller_' AND balance_paise > 0
));
INSERT INTO sellers_in_debit TABLE true_sellers_in_debit;

-- Search finds a transfer that is booked and not yet on a statement. A payout is found by its own UTR.
CREATE INDEX uncleared_bank_items ON bank_items (reference) WHERE cleared_on IS NULL AND NOT kind ^@ 'payout_';
