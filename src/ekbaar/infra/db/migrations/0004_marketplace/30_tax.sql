-- What a month's returns need: the date of each supply, each seller as it was registered, and the deposits.

ALTER TABLE checkouts ADD is_b2b boolean NOT NULL DEFAULT false;
ALTER TABLE seller_orders ADD supplied_on date;
CREATE INDEX seller_orders_by_supply ON seller_orders (supplied_on) WHERE supplied_on IS NOT NULL;

-- Lines that were paid for and not yet supplied when a month ended. Their TCS belongs to a later month.
CREATE TABLE later_supplies (
    month           date NOT NULL,
    checkout_id     text COLLATE "C" NOT NULL,
    seller_order_id text COLLATE "C" NOT NULL,
    PRIMARY KEY (month, seller_order_id)
);

-- What the month owes to each tax account, by state. NULL if the first release closed it, with no true-up of TCS by
-- place of supply, or of GST.
ALTER TABLE tax_months ADD dues jsonb;

ALTER TABLE sellers ADD legal_name text, ADD address jsonb;

-- A seller's details as they were when its registration changed. Sales made before that are filed with these.
CREATE TABLE former_registrations (
    seller_id        text COLLATE "C" NOT NULL REFERENCES sellers,
    pan_key          text COLLATE "C" NOT NULL,  -- these three are '' where the seller had NULL
    state            text NOT NULL,
    gstin_suffix     text NOT NULL,
    legal_name       text,
    address          jsonb,
    enrolment_number text,
    PRIMARY KEY (seller_id, pan_key, state, gstin_suffix)
);
-- One that has ended already is known only from its sales.
INSERT INTO former_registrations
SELECT DISTINCT seller_id, coalesce(sale.pan_key, ''), coalesce(seller_state, ''), coalesce(sale.gstin_suffix, '')
FROM deductions AS sale JOIN sellers ON sellers.id = seller_id
WHERE kind = 'sale'
  AND (sale.pan_key, seller_state, sale.gstin_suffix) IS DISTINCT FROM (sellers.pan_key, state, sellers.gstin_suffix);

-- The only sellers whose invoices can lack a legal name or an address.
CREATE INDEX sellers_lacking_details ON sellers (id) WHERE legal_name IS NULL OR address IS NULL;
CREATE INDEX registrations_lacking_details ON former_registrations (seller_id)
    WHERE legal_name IS NULL OR address IS NULL;

CREATE FUNCTION keep_former_registration() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO former_registrations VALUES (
        OLD.id, coalesce(OLD.pan_key, ''), coalesce(OLD.state, ''), coalesce(OLD.gstin_suffix, ''),
        OLD.legal_name, OLD.address, OLD.enrolment_number
    ) ON CONFLICT (seller_id, pan_key, state, gstin_suffix) DO UPDATE
    SET legal_name = excluded.legal_name, address = excluded.address,
        enrolment_number = coalesce(excluded.enrolment_number, former_registrations.enrolment_number);
    RETURN NULL;
END $$;
CREATE TRIGGER registration_changed AFTER UPDATE ON sellers FOR EACH ROW
    WHEN ((OLD.pan_key, OLD.state, OLD.gstin_suffix, OLD.enrolment_number)
          IS DISTINCT FROM (NEW.pan_key, NEW.state, NEW.gstin_suffix, NEW.enrolment_number))
    EXECUTE FUNCTION keep_former_registration();

-- What each deposit of tax, or use of input credit, paid for. Its id is its journal's cause.
CREATE TABLE tax_deposits (
    id             text COLLATE "C" PRIMARY KEY,
    account        text NOT NULL,
    amount_paise   bigint NOT NULL CHECK (amount_paise > 0),
    day            date NOT NULL,
    utr            text NOT NULL,
    month          date,
    state          text CHECK (state IS NULL OR account ^@ 'tcs_payable:'),
    bsr_code       text,
    challan_number text
);
CREATE INDEX tax_deposits_by_month ON tax_deposits (month);
INSERT INTO tax_deposits (id, account, amount_paise, day, utr, month)
SELECT cause_id, account, amount_paise, ist_day(occurred_at), reference,
       date_trunc('month', ist_day(occurred_at) - interval '1 month')
FROM journal_keys AS found,
     LATERAL (SELECT * FROM journals WHERE (id, posted_at) = (found.journal_id, found.posted_at) OFFSET 0) AS journal,
     LATERAL (SELECT * FROM entries WHERE (journal_id, posted_at) = (journal.id, journal.posted_at) OFFSET 0) AS entry
WHERE found.key >= 'tax_deposit:' AND found.key < 'tax_deposit;' AND account ~ '^(tds|tcs|gst)_payable';
CALL keep_trail_of('tax_deposits');
-- Rule: what a deposit paid is its journal's, and never changes.
CREATE TRIGGER only_described BEFORE UPDATE ON tax_deposits FOR EACH ROW
    WHEN ((OLD.id, OLD.account, OLD.amount_paise, OLD.day, OLD.utr) <> (NEW.id, NEW.account, NEW.amount_paise, NEW.day, NEW.utr))
    EXECUTE FUNCTION refuse_change();
CREATE TRIGGER never_removed BEFORE DELETE ON tax_deposits FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

-- When each return of a locked month was last exported. A quarter's is under its last month.
CREATE TABLE exported_returns (
    month       date NOT NULL,
    name        text NOT NULL,
    state       text NOT NULL,  -- '' except for GSTR-8
    exported_at timestamptz NOT NULL,
    omissions   text[] NOT NULL,  -- what that file lacked
    PRIMARY KEY (month, name, state)
);

-- The month-end page asks whether any is left.
CREATE INDEX batches_to_book ON batches (settled_on) WHERE NOT is_booked;
CREATE INDEX bank_lines_to_match ON bank_lines (day) WHERE outcome IS NULL;
