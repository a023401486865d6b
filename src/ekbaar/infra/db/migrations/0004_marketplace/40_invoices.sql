-- Invoices and credit notes for commission and fees.

-- Made when a month ends, and again when it is locked. Each is deleted as it is issued.
CREATE TABLE invoice_drafts (
    id              bigint GENERATED ALWAYS AS IDENTITY,
    month           date NOT NULL,
    kind            text NOT NULL,
    seller_id       text COLLATE "C" NOT NULL,
    pan_key         text COLLATE "C",
    seller_state    text,
    gstin_suffix    text,
    is_inter_state  boolean NOT NULL,
    items           jsonb NOT NULL,
    credited_months date[] NOT NULL,
    PRIMARY KEY (month, kind, id)
);
CREATE INDEX invoice_drafts_by_seller ON invoice_drafts (seller_id, month);
CREATE INDEX invoice_drafts_by_state ON invoice_drafts (coalesce(seller_state, ''), is_inter_state, month);

CREATE TABLE invoices (
    position        bigint NOT NULL UNIQUE,  -- in the order of issue
    number          text COLLATE "C" PRIMARY KEY,
    series          text COLLATE "C" NOT NULL,  -- one for each kind and financial year
    serial          integer NOT NULL CHECK (serial > 0),
    previous_serial integer GENERATED ALWAYS AS (nullif(serial - 1, 0)) STORED,
    kind            text NOT NULL CHECK (kind IN ('invoice', 'credit_note')),
    month           date NOT NULL,  -- of the services, or of the refunds
    dated_on        date NOT NULL CHECK (dated_on >= month),
    issued_at       timestamptz NOT NULL,
    supplier        jsonb NOT NULL,
    seller_id       text COLLATE "C" NOT NULL,
    pan_key         text COLLATE "C",  -- a GSTIN is the state, the PAN and the suffix
    seller_state    text,
    gstin_suffix    text,
    legal_name      text NOT NULL,
    address         jsonb NOT NULL,
    place_of_supply text NOT NULL,
    items           jsonb NOT NULL,
    credits         jsonb NOT NULL,
    CHECK (number ^@ (series || '-') AND split_part(number, '-', 2)::int = serial AND length(number) <= 16),
    -- Rule: a series has each number once, and no gap.
    UNIQUE (series, serial),
    FOREIGN KEY (series, previous_serial) REFERENCES invoices (series, serial)
);
CREATE INDEX invoices_by_seller ON invoices (seller_id, position);
CREATE INDEX invoices_by_month ON invoices (month, position);
CREATE INDEX invoices_by_date ON invoices (dated_on);
CALL keep_no_statistics('invoices', 'supplier, legal_name, address, items, credits');
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE ON invoices FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER no_truncate BEFORE TRUNCATE ON invoices FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
