-- Who is paid.

-- PANs and account numbers are few enough to guess, so they are looked up by a hash that is keyed with this.
CREATE TABLE hashing_key (
    is_only    boolean PRIMARY KEY DEFAULT true CHECK (is_only),
    sealed_key text NOT NULL
);

-- Every PAN that a seller has had, since an old month's tax return needs the PAN of that time.
CREATE TABLE pans (
    key        text COLLATE "C" PRIMARY KEY,
    sealed_pan text NOT NULL
);

CREATE TABLE sellers (
    id                text COLLATE "C" PRIMARY KEY,
    name              text NOT NULL,
    commission_bps    integer NOT NULL CHECK (commission_bps BETWEEN 0 AND 10000),
    pan_key           text COLLATE "C" REFERENCES pans,
    masked_pan        text,
    is_pan_operative  boolean NOT NULL,
    taxpayer          text,
    state             text,
    -- A GSTIN is the state, the PAN and these three characters, so it is never stored whole.
    gstin_suffix      text CHECK (gstin_suffix IS NULL OR (pan_key IS NOT NULL AND state IS NOT NULL)),
    registration      text NOT NULL CHECK ((registration = 'unregistered') = (gstin_suffix IS NULL)),
    enrolment_number  text,
    verified_at       timestamptz,
    created_at        timestamptz NOT NULL,
    updated_at        timestamptz NOT NULL
);
CREATE INDEX sellers_by_name ON sellers USING gin (to_tsvector('simple', name));
CALL keep_trail_of('sellers', 'updated_at');

CREATE TRIGGER approved BEFORE UPDATE ON sellers FOR EACH ROW
    WHEN (
        OLD.verified_at IS NOT NULL
        AND (OLD.name, OLD.pan_key, OLD.verified_at) IS DISTINCT FROM (NEW.name, NEW.pan_key, NEW.verified_at)
    )
    EXECUTE FUNCTION require_approval('seller_change');
