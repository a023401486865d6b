-- What the audit keeps: the hash chain, the guards that it expects, and its nightly results.

-- One link of the chain. It covers some journals, lines and all, or some entries of the trail.
CREATE TABLE seals (
    number        bigint PRIMARY KEY,  -- from 1, with no gaps
    subject       text COLLATE "C" NOT NULL,
    ids           int8multirange NOT NULL,
    digests       bytea NOT NULL,  -- 16 bytes for each id, in order
    -- Every id up to this is in this seal or an earlier one, or was rolled back and must stay unused.
    final_through bigint NOT NULL,
    made_at       timestamptz NOT NULL,
    hash          bytea NOT NULL  -- of all the above, and of the hash before
);
ALTER TABLE seals ALTER digests SET STORAGE EXTERNAL;
CREATE INDEX seals_by_subject ON seals (subject, number) WHERE subject IS NOT NULL;
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON seals
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

-- Each trigger, constraint and unique index, as the migrations left it.
CREATE TABLE guards (
    name  text PRIMARY KEY,
    state text NOT NULL
);

CREATE TABLE audit_runs (
    -- Rule: one audit a night.
    night       date PRIMARY KEY,
    finished_at timestamptz,
    head        text,
    failures    jsonb,  -- the proofs that failed, with their faults
    due_at      timestamptz,
    CHECK ((finished_at IS NULL) = (failures IS NULL))
);
CREATE INDEX audit_runs_due ON audit_runs (due_at) WHERE due_at IS NOT NULL;
