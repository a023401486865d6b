-- What needs a person.

CREATE TABLE cases (
    id           text COLLATE "C" PRIMARY KEY,
    kind         text NOT NULL,
    subject      text COLLATE "C" NOT NULL,
    checkout_id  text COLLATE "C",
    amount_paise bigint,
    summary      text NOT NULL,
    ours         jsonb NOT NULL,
    theirs       jsonb NOT NULL,
    opened_at    timestamptz NOT NULL,
    closed_at    timestamptz,
    resolution   text,
    owner_id     text COLLATE "C",  -- the operator who is working on it
    CHECK ((closed_at IS NULL) = (resolution IS NULL))
);
-- Rule: one trouble is one case, however often it is noticed.
CREATE UNIQUE INDEX one_open_case ON cases (subject, kind) WHERE closed_at IS NULL;
-- Worded differently from the index above, so that a search for one case is never planned on this one.
CREATE INDEX cases_open ON cases (id) WHERE resolution IS NULL;
CREATE INDEX cases_by_checkout ON cases (checkout_id) WHERE checkout_id IS NOT NULL;

CREATE TABLE case_notes (
    id         text COLLATE "C" PRIMARY KEY,
    case_id    text COLLATE "C" NOT NULL REFERENCES cases,
    author_id  text COLLATE "C" NOT NULL,
    text       text NOT NULL,
    written_at timestamptz NOT NULL
);
CREATE INDEX case_notes_by_case ON case_notes (case_id, id);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON case_notes
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
