-- Tax rates, what each sale and refund bore, and each seller's totals.

-- Of two rows for one name and day, the later counts.
CREATE TABLE tax_rates (
    id             bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name           text NOT NULL,
    effective_from date NOT NULL,
    value          bigint NOT NULL CHECK (value >= 0),
    rule           text NOT NULL
);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE ON tax_rates
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CALL keep_trail_of('tax_rates');

SET LOCAL ekbaar.actor = 'migration';
INSERT INTO tax_rates (name, effective_from, value, rule) VALUES
    ('tds_bps',             '2020-10-01',       75, 'ITA 1961 s.194-O'),
    ('tds_bps',             '2021-04-01',      100, 'ITA 1961 s.194-O'),
    ('tds_bps',             '2024-10-01',       10, 'ITA 1961 s.194-O'),
    ('tds_bps',             '2026-04-01',       10, 'ITA 2025 s.393(1) 8(v)'),
    ('tds_no_pan_bps',      '2020-10-01',      500, 'ITA 1961 s.206AA'),
    ('tds_no_pan_bps',      '2026-04-01',      500, 'ITA 2025 s.397(2)'),
    ('tds_threshold_paise', '2020-10-01', 50000000, 'ITA 1961 s.194-O(2)'),
    ('tds_threshold_paise', '2026-04-01', 50000000, 'ITA 2025 s.393(4) 11'),
    ('tcs_bps',             '2018-10-01',      100, 'CGST s.52'),
    ('tcs_bps',             '2024-07-10',       50, 'CGST s.52, 15/2024-CT'),
    ('gst_bps',             '2017-07-01',     1800, 'GST on services');

-- One amount withheld, or given back if it is negative.
CREATE TYPE levy AS (
    head        text,
    base_paise  bigint,
    rate_bps    integer,
    rule        text,
    paise       bigint,
    due_paise   bigint,
    is_waivable boolean
);

-- A type's fields cannot be declared NOT NULL.
CREATE FUNCTION are_whole(levies levy[]) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    one record;
BEGIN
    IF array_position(levies, NULL) IS NOT NULL THEN
        RETURN false;
    END IF;
    FOREACH one IN ARRAY levies LOOP
        IF num_nulls(one.head, one.base_paise, one.rule, one.paise, one.due_paise, one.is_waivable) > 0 THEN
            RETURN false;
        END IF;
    END LOOP;
    RETURN true;
END $$;

-- What one seller bore on one occasion. A sale has about five levies for each seller, and they share a row.
CREATE TABLE assessments (
    id              text COLLATE "C" PRIMARY KEY,
    kind            text NOT NULL CHECK (kind IN ('sale', 'refund', 'true_up', 'opening')),
    cause_id        text COLLATE "C" NOT NULL,
    checkout_id     text COLLATE "C",
    seller_order_id text COLLATE "C",
    day             date NOT NULL,
    seller_id       text COLLATE "C",
    pan_key         text COLLATE "C",
    seller_state    text,
    gstin_suffix    text,
    place_of_supply text,
    levies          levy[] NOT NULL CHECK (are_whole(levies))
);
CREATE INDEX assessments_by_checkout ON assessments (checkout_id);
CREATE INDEX assessments_by_day ON assessments USING brin (day) WITH (autosummarize = on);
CALL keep_no_statistics('assessments', 'levies');
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON assessments
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

-- The same, with a row for each levy.
CREATE VIEW tax_postings AS
SELECT id AS assessment_id, kind, cause_id, checkout_id, seller_order_id, day,
       seller_id, pan_key, seller_state, gstin_suffix, place_of_supply, levy.*
FROM assessments, unnest(levies) AS levy;

-- A seller's month is its row in tax_totals plus its rows in tax_changes. A capture only adds changes, so it
-- never waits on a seller's row; a true-up folds them in first.
CREATE TABLE tax_changes (
    month          date NOT NULL,
    seller_id      text COLLATE "C" NOT NULL,
    pan_key        text COLLATE "C" NOT NULL,  -- these three are '' where an assessment has NULL
    seller_state   text NOT NULL,
    gstin_suffix   text NOT NULL,
    head           text NOT NULL,
    gross_paise    bigint NOT NULL,  -- sales, not lowered by returns
    due_paise      bigint NOT NULL,
    waivable_paise bigint NOT NULL,  -- due only past the threshold
    taken_paise    bigint NOT NULL
);
CREATE TABLE tax_totals (
    LIKE tax_changes,
    PRIMARY KEY (month, seller_id, pan_key, seller_state, gstin_suffix, head)
);

CREATE FUNCTION tax_changes_of(borne assessments) RETURNS SETOF tax_changes LANGUAGE sql IMMUTABLE AS $$
    SELECT date_trunc('month', borne.day::timestamp)::date, borne.seller_id, coalesce(borne.pan_key, ''),
           coalesce(borne.seller_state, ''), coalesce(borne.gstin_suffix, ''), head,
           CASE WHEN borne.kind IN ('sale', 'opening') THEN base_paise ELSE 0 END,
           CASE WHEN is_waivable THEN 0 ELSE due_paise END,
           CASE WHEN is_waivable THEN due_paise ELSE 0 END,
           paise
    FROM unnest(borne.levies) WHERE head = 'tds' OR head LIKE 'tcs%'
$$;

CREATE FUNCTION note_tax_changes() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO tax_changes SELECT change.* FROM added, tax_changes_of(added) AS change;
    RETURN NULL;
END $$;
CREATE TRIGGER in_totals AFTER INSERT ON assessments REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION note_tax_changes();

-- Months that have had their month-end true-up.
CREATE TABLE tax_months (
    month     date PRIMARY KEY,
    closed_at timestamptz NOT NULL
);
