-- Buyers' requests to be forgotten.

CREATE TABLE erasures (
    id           text COLLATE "C" PRIMARY KEY,
    known_by     text NOT NULL CHECK (known_by IN ('buyer_id', 'phone', 'email', 'order_id')),
    -- Rule: whom we are looking for is kept only while we look.
    sealed_value text CHECK ((sealed_value IS NOT NULL) = (status = 'SEARCHING')),
    status       text NOT NULL CHECK (status IN ('SEARCHING', 'ERASING', 'DONE', 'REFUSED')),
    done_through text COLLATE "C" NOT NULL,  -- the last checkout that its search, or its round of erasing, has reached
    checkout_ids text[] NOT NULL,            -- found, and not yet erased
    erased       integer NOT NULL,
    created_at   timestamptz NOT NULL,
    finished_at  timestamptz,
    due_at       timestamptz CHECK ((due_at IS NULL) = (finished_at IS NOT NULL))
);
CREATE INDEX erasures_due ON erasures (due_at) WHERE due_at IS NOT NULL;
CALL keep_trail_of('erasures', 'done_through, checkout_ids, due_at');
