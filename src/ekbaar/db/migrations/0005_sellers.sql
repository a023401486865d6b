-- Who is paid.

CREATE TABLE sellers (
    id             text COLLATE "C" PRIMARY KEY,
    name           text NOT NULL,
    commission_bps integer NOT NULL CHECK (commission_bps BETWEEN 0 AND 10000),
    sealed_pan     text,
    masked_pan     text,
    gstin          text,
    created_at     timestamptz NOT NULL,
    updated_at     timestamptz NOT NULL
);
