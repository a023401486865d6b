-- Paying by a file that finance uploads to the bank.

CREATE TABLE bank_files (
    id            text COLLATE "C" PRIMARY KEY,
    reference     text COLLATE "C" NOT NULL,  -- short enough for a narration
    run_id        text COLLATE "C" REFERENCES payout_runs,  -- NULL for manual payouts
    paid_from     text NOT NULL,
    status        text NOT NULL CHECK (status IN ('DRAFT', 'RELEASED', 'DONE', 'CANCELLED', 'GIVEN_UP')),
    payouts       integer NOT NULL,
    amount_paise  bigint NOT NULL,
    left_out      integer NOT NULL,
    name          text,
    sha256        text,
    encrypted_key text,
    approval_id   text COLLATE "C" UNIQUE REFERENCES approvals,
    is_recovered  boolean NOT NULL,  -- released before a restore, and booked again from finance's copy
    created_at    timestamptz NOT NULL,
    released_at   timestamptz,
    due_at        timestamptz,
    -- Rule: a file has contents only once it is released.
    CHECK (num_nonnulls(name, sha256, encrypted_key, approval_id, released_at)
           = CASE WHEN status IN ('DRAFT', 'CANCELLED') THEN 0 ELSE 5 END)
);
-- Rule: there is one draft for each run, and one for all manual payouts.
CREATE UNIQUE INDEX one_draft ON bank_files (coalesce(run_id, ''), paid_from)
    WHERE status = 'DRAFT' AND NOT is_recovered;
CREATE INDEX bank_files_by_run ON bank_files (run_id);
CREATE INDEX bank_files_by_reference ON bank_files (reference);
CREATE INDEX bank_files_by_release ON bank_files (released_at) WHERE released_at IS NOT NULL;
CREATE INDEX bank_files_open ON bank_files (id) WHERE status IN ('DRAFT', 'RELEASED');
CREATE INDEX bank_files_due ON bank_files (due_at) WHERE due_at IS NOT NULL;
CALL keep_trail_of('bank_files', 'due_at');

-- Rule: releasing a file needs a maker and a checker, and so does declaring that the bank never paid it.
CREATE TRIGGER release_approved BEFORE INSERT OR UPDATE OF released_at ON bank_files FOR EACH ROW
    WHEN (NEW.released_at IS NOT NULL)
    EXECUTE FUNCTION require_approval('release_bank_file', 'adopt_bank_file');
CREATE TRIGGER give_up_approved BEFORE UPDATE OF status ON bank_files FOR EACH ROW
    WHEN (NEW.status = 'GIVEN_UP') EXECUTE FUNCTION require_approval('give_up_bank_file');
-- Rule: only a draft can be edited, and no other file can become a draft again.
CREATE TRIGGER frozen BEFORE UPDATE ON bank_files FOR EACH ROW
    WHEN (
        OLD.status <> 'DRAFT' AND (
            (OLD.reference, OLD.paid_from, OLD.payouts, OLD.amount_paise, OLD.name, OLD.sha256, OLD.approval_id)
            IS DISTINCT FROM
            (NEW.reference, NEW.paid_from, NEW.payouts, NEW.amount_paise, NEW.name, NEW.sha256, NEW.approval_id)
            OR (OLD.status <> 'RELEASED' AND NEW.status <> OLD.status)
        )
    )
    EXECUTE FUNCTION refuse_change();

CREATE TABLE bank_file_contents (
    id      text COLLATE "C" PRIMARY KEY REFERENCES bank_files,
    content bytea NOT NULL  -- compressed, then encrypted with the file's own key
);
ALTER TABLE bank_file_contents ALTER content SET STORAGE EXTERNAL;
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON bank_file_contents
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

ALTER TABLE payouts
    -- Deferred, since a draft is inserted after its first payouts, and only if it has any.
    ADD COLUMN bank_file_id     text COLLATE "C" REFERENCES bank_files DEFERRABLE INITIALLY DEFERRED,
    -- How many duplicate payments the bank has made, and how many of those were returned.
    ADD COLUMN repeats          integer NOT NULL DEFAULT 0,
    ADD COLUMN repeats_returned integer NOT NULL DEFAULT 0,
    ADD CHECK (repeats_returned BETWEEN 0 AND repeats),
    -- Rule: a 'bank_file' payout is sent only in a file.
    ADD CHECK (provider <> 'bank_file' OR sent_at IS NULL OR bank_file_id IS NOT NULL);
CREATE INDEX payouts_by_file ON payouts (bank_file_id, serial) WHERE bank_file_id IS NOT NULL;
CREATE INDEX payouts_pending_in_file ON payouts (bank_file_id) WHERE bank_file_id IS NOT NULL AND status = 'PENDING';
CREATE INDEX payouts_repeated ON payouts (bank_file_id) WHERE repeats > repeats_returned;

CREATE TRIGGER release_approved BEFORE UPDATE ON payouts FOR EACH ROW
    WHEN (NEW.provider = 'bank_file' AND OLD.sent_at IS NULL AND NEW.sent_at IS NOT NULL)
    EXECUTE FUNCTION require_approval('release_bank_file', 'adopt_bank_file');
-- Rule: a payout is released in one file, under one reference.
CREATE TRIGGER same_file BEFORE UPDATE ON payouts FOR EACH ROW
    WHEN (
        OLD.provider = 'bank_file' AND OLD.sent_at IS NOT NULL
        AND (OLD.bank_file_id, OLD.provider_payout_id, OLD.sent_at)
            IS DISTINCT FROM (NEW.bank_file_id, NEW.provider_payout_id, NEW.sent_at)
    )
    EXECUTE FUNCTION refuse_change();

-- Further UTRs that the bank's response gave for a payout that already had one. They identify a duplicate debit.
CREATE TABLE other_utrs (
    utr       text COLLATE "C" NOT NULL,
    payout_id text COLLATE "C" NOT NULL REFERENCES payouts,
    PRIMARY KEY (utr, payout_id)
);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON other_utrs
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
