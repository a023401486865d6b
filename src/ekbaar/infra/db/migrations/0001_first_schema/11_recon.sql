-- Reconciliation: what the aggregators and the bank say, and what of ours is still to be matched with it.

-- The day from which the books are kept here, for a marketplace that was trading before.
CREATE TABLE moving_in (
    id  text PRIMARY KEY DEFAULT 'moving_in' CHECK (id = 'moving_in'),
    day date NOT NULL
);
CALL keep_trail_of('moving_in');
CREATE TRIGGER approved BEFORE INSERT ON moving_in FOR EACH ROW EXECUTE FUNCTION require_approval('opening');
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE ON moving_in FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

-- Each file that was given to us, as it came, and each answer of a settlement API that told us something new.
CREATE TABLE originals (
    id         text COLLATE "C" PRIMARY KEY,
    name       text NOT NULL,
    owner      text NOT NULL,  -- the aggregator, or bank:{account}
    sha256     text UNIQUE,  -- these three are NULL for an API's answer
    size_bytes bigint,
    sealed_key text,
    given_by   text NOT NULL,
    given_at   timestamptz NOT NULL
);
CREATE TABLE original_parts (
    original_id text COLLATE "C" NOT NULL REFERENCES originals DEFERRABLE INITIALLY DEFERRED,
    number    integer NOT NULL,
    content   bytea NOT NULL,  -- compressed, then encrypted with its own key
    PRIMARY KEY (original_id, number)
);
ALTER TABLE original_parts ALTER content SET STORAGE EXTERNAL;

-- A file that an operator has uploaded, while they look at how it was read.
CREATE TABLE previews (
    id             text COLLATE "C" PRIMARY KEY,
    name           text NOT NULL,
    sealed_content text NOT NULL
);

-- The aggregators' side

-- The last day of each aggregator that has been fetched after it ended.
CREATE TABLE settlement_pulls (
    provider text COLLATE "C" PRIMARY KEY,
    through  date NOT NULL,
    error    text
);

CREATE TABLE batches (
    number          integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    provider        text COLLATE "C" NOT NULL,
    id              text COLLATE "C" NOT NULL,
    utr             text COLLATE "C",
    settled_on      date NOT NULL,
    stated_paise    bigint,  -- NULL if only its lines are known
    own_fee_paise   bigint NOT NULL,
    own_gst_paise   bigint NOT NULL,
    is_reversed     boolean NOT NULL,
    is_history      boolean NOT NULL DEFAULT false,  -- settled before moving in
    -- The sums of its lines.
    lines           integer NOT NULL DEFAULT 0,
    gross_paise     bigint NOT NULL DEFAULT 0,
    fee_paise       bigint NOT NULL DEFAULT 0,
    gst_paise       bigint NOT NULL DEFAULT 0,
    net_paise       bigint NOT NULL
        GENERATED ALWAYS AS (gross_paise - fee_paise - gst_paise - own_fee_paise - own_gst_paise) STORED,
    opening_paise   bigint NOT NULL DEFAULT 0,  -- of gross_paise, what was earned before moving in
    -- Against the rate card.
    misfeed_lines   integer NOT NULL DEFAULT 0,
    overpaid_paise  bigint NOT NULL DEFAULT 0,
    misfeed_example jsonb,
    restatement     jsonb,  -- a line for which a later source gave other figures
    received_paise  bigint NOT NULL DEFAULT 0,
    matched_through bigint NOT NULL DEFAULT 0,  -- the last line of any batch, when this one was last matched
    booked          jsonb NOT NULL DEFAULT '[]',  -- the sum of its journals
    journals        integer NOT NULL DEFAULT 0,
    is_booked       boolean NOT NULL DEFAULT false,
    UNIQUE (id, provider)
);
CREATE INDEX batches_by_utr ON batches (utr);

CREATE TABLE settlement_lines (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    amount_paise bigint NOT NULL,
    fee_paise    bigint NOT NULL,
    gst_paise    bigint NOT NULL,
    batch        integer NOT NULL,
    repeat       integer NOT NULL,  -- 2 for the second time that its batch lists the same event
    row          integer NOT NULL,
    occurred_on  date,
    kind         text COLLATE "C" NOT NULL,
    event_id     text COLLATE "C" NOT NULL,
    reference    text COLLATE "C",  -- the aggregator's id for the payment, refund or dispute
    handle       text COLLATE "C",  -- its id for the sale's order or payment
    method       text,
    note         text,
    original_id  text COLLATE "C" NOT NULL,
    -- Rule: a line is stored once, however many files and answers bring it.
    UNIQUE (batch, event_id, kind, repeat)
);

-- What an aggregator owes us, or we owe it, and has yet to appear in a batch. A row is deleted when it does.
-- It has no index, so that it costs a capture next to nothing.
CREATE TABLE receivables (
    journal_id    bigint NOT NULL,
    amount_paise  bigint NOT NULL,
    day           date NOT NULL,
    reopened_from integer,  -- a batch that was reversed
    provider      text COLLATE "C" NOT NULL,
    kind          text COLLATE "C" NOT NULL,  -- as a settlement line's
    reference     text COLLATE "C",
    checkout_id   text COLLATE "C" NOT NULL,
    cause_id      text COLLATE "C" NOT NULL
);

-- Rule: a journal is settled by one line.
CREATE TABLE settled (
    journal_id bigint PRIMARY KEY,
    line_id    bigint NOT NULL,
    batch      integer NOT NULL
);
CREATE INDEX settled_by_batch ON settled USING brin (batch) WITH (autosummarize = on);

-- Lines that are not simply matched. Each run tries them again.
CREATE TABLE breaks (
    line_id        bigint PRIMARY KEY,
    batch          integer NOT NULL,
    provider       text COLLATE "C" NOT NULL,
    kind           text COLLATE "C" NOT NULL,
    reference      text COLLATE "C",
    handle         text COLLATE "C",
    occurred_on    date,
    amount_paise   bigint NOT NULL,
    ours_paise     bigint NOT NULL DEFAULT 0,  -- the rest is in suspense
    checkout_id    text COLLATE "C",
    verdict        text,
    found_at       timestamptz NOT NULL
);

-- The bank's side

CREATE TABLE statements (
    original_id   text COLLATE "C" NOT NULL REFERENCES originals,
    account       text COLLATE "C" NOT NULL,
    first_day     date NOT NULL,
    last_day      date NOT NULL,
    opening_paise bigint,
    closing_paise bigint,
    PRIMARY KEY (original_id, account)
);

CREATE TABLE bank_lines (
    id            bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    account       text COLLATE "C" NOT NULL,
    day           date NOT NULL,
    amount_paise  bigint NOT NULL CHECK (amount_paise <> 0),  -- a credit is positive
    balance_paise bigint,
    utr           text COLLATE "C",
    narration     text NOT NULL,  -- with account numbers and PANs masked
    tokens        text[] COLLATE "C",  -- whatever in it could be a reference, the likeliest first
    original_id   text COLLATE "C" NOT NULL,
    row           integer NOT NULL,
    outcome       text CHECK (outcome IN ('journal', 'batch', 'rule', 'suspense', 'history')),
    about         text COLLATE "C",  -- the batch's id, payout, journal's reference or rule that explains it
    cleared_on    date,
    -- Rule: a token may be an account number, so none is kept once its line is explained.
    CHECK ((tokens IS NOT NULL) = (outcome IS NULL OR outcome = 'suspense'))
);
CREATE INDEX bank_lines_by_day ON bank_lines (account, day);
CREATE INDEX bank_lines_by_utr ON bank_lines (utr) WHERE utr IS NOT NULL;
CREATE INDEX bank_lines_by_subject ON bank_lines (about) WHERE about IS NOT NULL;
CREATE INDEX bank_lines_open ON bank_lines (id) WHERE outcome IS NULL OR outcome = 'suspense';
CREATE INDEX bank_lines_by_clearing ON bank_lines (account, cleared_on);

CREATE TABLE bank_days (
    account      text COLLATE "C" NOT NULL,
    day          date NOT NULL,
    lines        integer NOT NULL,
    amount_paise bigint NOT NULL,
    PRIMARY KEY (account, day)
);

-- Each journal's movement on one of our accounts. Those that match share a `cleared_on` with their lines: the
-- first day by whose end both the ledger and the bank have all of them.
CREATE TABLE bank_items (
    journal_id   bigint NOT NULL,
    account      text COLLATE "C" NOT NULL,
    day          date NOT NULL,  -- of posting
    amount_paise bigint NOT NULL,
    kind         text NOT NULL,
    cause_id     text COLLATE "C" NOT NULL,
    reference    text COLLATE "C",
    cleared_on   date,
    PRIMARY KEY (journal_id, account)
);
CREATE INDEX bank_items_by_clearing ON bank_items (account, cleared_on);

CREATE TABLE bank_rules (
    id        text COLLATE "C" PRIMARY KEY,
    contains  text NOT NULL,
    direction text NOT NULL CHECK (direction IN ('credit', 'debit')),
    max_paise bigint NOT NULL,
    account   text NOT NULL,
    gst_bps   integer NOT NULL
);
CALL keep_trail_of('bank_rules');
CREATE TRIGGER approved BEFORE INSERT OR UPDATE ON bank_rules FOR EACH ROW
    EXECUTE FUNCTION require_approval('bank_rule');

-- Both sides

CREATE FUNCTION line_kind_of(journal_kind text) RETURNS text LANGUAGE sql IMMUTABLE AS $$ SELECT CASE journal_kind
    WHEN 'capture' THEN 'payment'
    WHEN 'surplus' THEN 'payment'
    WHEN 'refund_done' THEN 'refund'
    WHEN 'refund_bounced' THEN 'refund_reversal'
    WHEN 'chargeback' THEN 'chargeback'
    WHEN 'chargeback_reversed' THEN 'chargeback_reversal'
END $$;

-- Rule: whatever is posted against an aggregator or a bank waits to be matched, whoever posted it.
CREATE FUNCTION await_matching() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    WITH outside AS (
        SELECT journal_id, split_part(account, ':', 1) AS family, split_part(account, ':', 2) AS owner,
               amount_paise, ist_day(posted_at) AS day, journal.*
        FROM added, LATERAL (
            SELECT kind, cause_id, checkout_id, reference FROM journals WHERE id = added.journal_id LIMIT 1
        ) AS journal
        WHERE account ^@ 'provider_receivable:' OR account ^@ 'bank:'
    ), at_bank AS (
        INSERT INTO bank_items (journal_id, account, day, amount_paise, kind, cause_id, reference)
        SELECT journal_id, owner, day, amount_paise, kind, cause_id, upper(reference)
        FROM outside WHERE family = 'bank'
    )
    INSERT INTO receivables (journal_id, amount_paise, day, provider, kind, reference, checkout_id, cause_id)
    SELECT journal_id, amount_paise, day, owner, line_kind_of(kind), reference, checkout_id, cause_id
    FROM outside WHERE family <> 'bank' AND checkout_id IS NOT NULL;
    RETURN NULL;
END $$;
CREATE TRIGGER to_be_matched AFTER INSERT ON entries REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION await_matching();

-- The differences that stood at the last run. Each has had its case, and gets no other while it stands.
CREATE TABLE findings (
    kind           text NOT NULL,
    subject        text COLLATE "C" NOT NULL,
    case_id        text COLLATE "C" NOT NULL,
    suspense_paise bigint NOT NULL,  -- what it has put there: a debit is positive
    PRIMARY KEY (subject, kind)
);

CREATE TABLE recon_runs (
    id            text COLLATE "C" PRIMARY KEY,
    -- Rule: the schedule makes one run a day. NULL for a run that somebody asked for.
    scheduled_for date UNIQUE,
    started_at    timestamptz NOT NULL,
    finished_at   timestamptz,
    matched       bigint NOT NULL,
    newly_matched bigint NOT NULL,
    waiting       bigint NOT NULL,
    open_cases    integer NOT NULL,
    due_at        timestamptz
);
CREATE INDEX recon_runs_due ON recon_runs (due_at) WHERE due_at IS NOT NULL;

-- Each account as a locked month ended, with the sellers' rolled up. The next summary journal starts from these.
CREATE TABLE closing_balances (
    month_id     text NOT NULL REFERENCES month_locks,
    account      text COLLATE "C" NOT NULL,
    amount_paise bigint NOT NULL,
    PRIMARY KEY (month_id, account)
);

CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON closing_balances
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON settlement_lines
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON original_parts
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER as_the_bank_gave_it BEFORE UPDATE OF account, day, amount_paise, utr, narration OR DELETE ON bank_lines
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
