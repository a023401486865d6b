-- What buyers are told.

ALTER TABLE checkouts ADD language text;
ALTER TABLE payments ADD resumed_at timestamptz;

-- The last event that the notifier has read. It has its one row from when the notifier first runs.
CREATE TABLE notifier_cursor (
    is_only  boolean PRIMARY KEY DEFAULT true CHECK (is_only),
    position bigint NOT NULL
);

-- It holds no contact: the phone is read from the checkout as each is sent.
CREATE TABLE notifications (
    id         text COLLATE "C" PRIMARY KEY,
    kind       text NOT NULL,
    subject_id text NOT NULL,
    status     text NOT NULL DEFAULT 'PENDING' CHECK (status IN ('PENDING', 'SENT', 'FAILED')),
    text       text,
    error      text,
    tries      integer NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL,
    tried_at   timestamptz,
    due_at     timestamptz
);
CREATE INDEX notifications_due ON notifications (due_at) WHERE due_at IS NOT NULL;
