-- What one sale, refund or true-up deducted from one seller. Amounts are negative where they are given back, and NULL
-- where a head does not apply. Columns are in order of width, so that none is padded.
CREATE TABLE deductions (
    id                    bigint GENERATED ALWAYS AS IDENTITY,
    commission_base_paise bigint,
    commission_paise      bigint,
    gst_base_paise        bigint,
    cgst_paise            bigint,
    sgst_paise            bigint,
    igst_paise            bigint,
    tcs_base_paise        bigint,
    tcs_cgst_paise        bigint,
    tcs_sgst_paise        bigint,
    tcs_igst_paise        bigint,
    tds_base_paise        bigint,
    tds_paise             bigint,
    tds_due_paise         bigint,   -- what the year's TDS should include for it. A true-up takes any difference
    gst_rate_id           integer,  -- these three are ids of `tax_rates`
    tcs_rate_id           integer,
    tds_rate_id           integer,
    number                integer NOT NULL,  -- from 1, within its checkout or its seller's opening. For a true-up, its journal's
    day                   date NOT NULL,
    charged_on            date,      -- if GST is given back: when it was charged
    operator_gst_bps      smallint,  -- the rate of a supply under section 9(5), which comes with its price
    is_b2b                boolean NOT NULL DEFAULT false,
    is_waivable           boolean NOT NULL,  -- its TDS is due only once the year's sales pass the threshold
    is_late               boolean NOT NULL,  -- it falls after its sale's financial year, so nothing more or less is due
    kind                  text NOT NULL CHECK (kind IN ('sale', 'refund', 'true_up', 'opening', 'fee')),
    cause_id              text COLLATE "C" NOT NULL,
    checkout_id           text COLLATE "C",
    seller_order_id       text COLLATE "C",
    seller_id             text COLLATE "C",
    pan_key               text COLLATE "C",
    seller_state          text,
    gstin_suffix          text,
    place_of_supply       text,
    service               text,  -- what the GST is on, unless that is commission
    rule                  text,  -- what a tax that has no rate cites
    -- Rule: an amount has its base, and a base its amount.
    CONSTRAINT deductions_whole CHECK (
        (commission_base_paise IS NULL) = (commission_paise IS NULL)
        AND (gst_base_paise IS NULL) = (coalesce(cgst_paise, sgst_paise, igst_paise) IS NULL)
        AND (tcs_base_paise IS NULL) = (coalesce(tcs_cgst_paise, tcs_sgst_paise, tcs_igst_paise) IS NULL)
        AND num_nulls(tds_base_paise, tds_paise, tds_due_paise) IN (0, 3)
    )
) PARTITION BY RANGE (day);
-- Rule: a sale's or a refund's deduction is stored once.
CREATE UNIQUE INDEX deductions_by_checkout ON deductions (checkout_id, number, day) WHERE checkout_id IS NOT NULL;
CREATE INDEX deductions_by_cause ON deductions (cause_id, seller_id) WHERE checkout_id IS NULL;
CREATE INDEX deductions_by_age ON deductions USING brin (day, id) WITH (autosummarize = on);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE ON deductions FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER no_truncate BEFORE TRUNCATE ON deductions FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CALL partition_by_year('deductions');

-- The next true-up adds the totals up again, from the deductions that the next step copies.
DROP TABLE tax_totals;

-- A seller's month, without the deductions that `uncounted_deductions` lists. A true-up adds those in first, so a
-- capture never waits on a seller's row.
CREATE TABLE tax_totals (
    gross_paise    bigint NOT NULL,  -- the base of TDS on sales, not lowered by returns
    due_paise      bigint NOT NULL,  -- TDS
    waivable_paise bigint NOT NULL,  -- TDS that is due only past the threshold
    tds_paise      bigint NOT NULL,  -- what was taken
    month          date NOT NULL,
    seller_id      text COLLATE "C" NOT NULL,
    pan_key        text COLLATE "C" NOT NULL,  -- '' where a deduction has NULL
    PRIMARY KEY (month, seller_id, pan_key)
) WITH (fillfactor = 70);

-- A row for each statement that wrote deductions. It commits with them, so none is missed when commits come out of
-- the order of ids.
CREATE TABLE uncounted_deductions (
    first_id  bigint PRIMARY KEY,
    row_count integer NOT NULL,
    ids       int8multirange NOT NULL
);
CREATE INDEX uncounted_deductions_by_ids ON uncounted_deductions USING gist (ids);

-- What each count added to a month's totals: see tax/totals.py.
CREATE TABLE counted_deductions (
    number   bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    month    date,  -- NULL if none of the deductions has a seller
    checksum numeric NOT NULL,
    ids      int8multirange NOT NULL
);
CREATE INDEX counted_deductions_by_month ON counted_deductions (month);
CREATE INDEX counted_deductions_by_ids ON counted_deductions USING gist (ids);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE ON counted_deductions FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER no_truncate BEFORE TRUNCATE ON counted_deductions FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

CREATE FUNCTION list_uncounted_deductions() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    new_ids int8multirange;
    new_rows integer;
BEGIN
    SELECT range_agg(int8range(id, id + 1)), count(*) INTO new_ids, new_rows FROM added;
    IF new_rows > 0 THEN
        INSERT INTO uncounted_deductions VALUES (lower(new_ids), new_rows, new_ids);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER in_totals AFTER INSERT ON deductions REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION list_uncounted_deductions();
