-- Paying sellers.

CREATE TABLE bank_accounts (
    id             text COLLATE "C" PRIMARY KEY,
    seller_id      text COLLATE "C" REFERENCES sellers,  -- NULL for a buyer who is refunded by transfer
    is_current     boolean NOT NULL,
    holder_name    text NOT NULL,
    sealed_number  text NOT NULL,
    masked_number  text NOT NULL,
    number_hash    text NOT NULL,
    ifsc           text NOT NULL,
    status         text NOT NULL CHECK (status IN ('VERIFYING', 'VERIFIED', 'REJECTED')),
    reason         text,
    name_at_bank   text,
    takes_imps     boolean NOT NULL,
    verified_at    timestamptz,
    hold_until     timestamptz,
    provider       text COLLATE "C" NOT NULL,
    payee_ids      jsonb NOT NULL,
    drop_id        text,
    drops          integer NOT NULL,
    errors         integer NOT NULL,
    created_at     timestamptz NOT NULL,
    due_at         timestamptz
);
-- Rule: a seller is paid into one account.
CREATE UNIQUE INDEX one_current_account ON bank_accounts (seller_id) WHERE is_current;
CREATE INDEX bank_accounts_by_payee ON bank_accounts USING gin (payee_ids jsonb_path_ops);
CREATE INDEX bank_accounts_due ON bank_accounts (provider, due_at) WHERE due_at IS NOT NULL;
CALL keep_trail_of('bank_accounts', 'payee_ids, drop_id, drops, errors, due_at');

-- Rule: an account is never edited into another. A change is a new row, with its own penny drop and hold.
CREATE TRIGGER same_account BEFORE UPDATE ON bank_accounts FOR EACH ROW
    WHEN ((OLD.seller_id, OLD.number_hash, OLD.ifsc) IS DISTINCT FROM (NEW.seller_id, NEW.number_hash, NEW.ifsc))
    EXECUTE FUNCTION refuse_change();
CREATE TRIGGER override_approved BEFORE UPDATE ON bank_accounts FOR EACH ROW
    WHEN (NEW.status = 'VERIFIED' AND OLD.status <> 'VERIFIED' AND OLD.reason IS NOT NULL)
    EXECUTE FUNCTION require_approval('name_override');
CREATE TRIGGER early_end_approved BEFORE UPDATE ON bank_accounts FOR EACH ROW
    WHEN (OLD.hold_until > coalesce(NEW.hold_until, '-infinity'))
    EXECUTE FUNCTION require_approval('end_account_hold');

-- An id of '*' pauses every seller.
CREATE TABLE payout_pauses (
    id        text COLLATE "C" PRIMARY KEY,
    reason    text NOT NULL,
    paused_at timestamptz NOT NULL
);
CALL keep_trail_of('payout_pauses');

CREATE TABLE payout_runs (
    id             text COLLATE "C" PRIMARY KEY,
    -- Rule: the schedule makes one run a day. NULL for a run that somebody asked for.
    scheduled_for  date UNIQUE,
    status         text NOT NULL CHECK (status IN ('RUNNING', 'DONE', 'PAUSED', 'UNFUNDED', 'FROZEN')),
    provider       text NOT NULL,
    last_seller_id text COLLATE "C" NOT NULL,
    payouts        integer NOT NULL,
    amount_paise   bigint NOT NULL,
    needed_paise   bigint NOT NULL,
    funds_paise    bigint,
    left_out       jsonb NOT NULL,
    started_at     timestamptz NOT NULL,
    due_at         timestamptz
);
CREATE INDEX payout_runs_due ON payout_runs (due_at) WHERE due_at IS NOT NULL;

-- One row. Payouts' ids follow from it, so those that were forgotten can be asked for by name.
CREATE TABLE payout_seed (
    is_only boolean PRIMARY KEY DEFAULT true CHECK (is_only),
    seed    text NOT NULL
);

-- Each aggregator has its own, so that payouts which one never took leave no hole in another's.
CREATE TABLE payout_series (
    provider text COLLATE "C" PRIMARY KEY,
    issued   bigint NOT NULL
);

CREATE TABLE payouts (
    id                 text COLLATE "C" PRIMARY KEY,
    serial             bigint GENERATED ALWAYS AS IDENTITY UNIQUE,  -- the order of booking, which ids do not tell
    number             bigint NOT NULL DEFAULT 0,  -- its place in its aggregator's series, or 0 if it has none
    run_id             text COLLATE "C" REFERENCES payout_runs,
    -- Rule: an approval pays once.
    approval_id        text COLLATE "C" UNIQUE REFERENCES approvals,
    seller_id          text COLLATE "C",
    refund_id          text COLLATE "C",
    bank_account_id    text COLLATE "C" NOT NULL REFERENCES bank_accounts,
    provider           text COLLATE "C" NOT NULL,
    paid_from          text NOT NULL,
    amount_paise       bigint NOT NULL CHECK (amount_paise > 0),
    rail               text NOT NULL,
    status             text NOT NULL CHECK (status IN ('PENDING', 'PAID', 'FAILED', 'RETURNED')),
    reason             text,
    body               text,
    provider_payout_id text COLLATE "C",
    utr                text COLLATE "C",
    fee_paise          bigint NOT NULL,
    fee_gst_paise      bigint NOT NULL,
    fee_journals       integer NOT NULL,
    errors             integer NOT NULL,
    created_at         timestamptz NOT NULL,
    sent_at            timestamptz,
    changed_at         timestamptz NOT NULL,
    due_at             timestamptz,
    -- Found at the aggregator after a restore, and so without its run or its approval.
    is_recovered       boolean NOT NULL DEFAULT false,
    CHECK (num_nonnulls(run_id, approval_id) + is_recovered::int = 1),
    -- Rule: one that was recovered is never sent, since it has gone already.
    CHECK (NOT is_recovered OR (body IS NULL AND sent_at IS NOT NULL)),
    CHECK ((seller_id IS NULL) <> (refund_id IS NULL)),
    -- Rule: a run pays a seller once.
    UNIQUE (run_id, seller_id)
);
CREATE INDEX payouts_by_seller ON payouts (seller_id, serial);
CREATE INDEX payouts_by_age ON payouts (created_at, serial);
CREATE INDEX payouts_by_utr ON payouts (utr) WHERE utr IS NOT NULL;
CREATE INDEX payouts_by_provider_id ON payouts (provider_payout_id) WHERE provider_payout_id IS NOT NULL;
CREATE INDEX payouts_arrived ON payouts (provider, number) WHERE provider_payout_id IS NOT NULL;
CREATE INDEX payouts_undone ON payouts (serial) WHERE status IN ('FAILED', 'RETURNED');
CREATE INDEX payouts_by_tag ON payouts (right(id, 16));
CREATE INDEX payouts_due ON payouts (provider, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX payouts_paused ON payouts (seller_id) WHERE reason = 'paused';
CREATE INDEX payouts_pending ON payouts (created_at) WHERE status = 'PENDING';
CREATE INDEX payouts_by_change ON payouts (changed_at);
CREATE INDEX payouts_awaited ON payouts (sent_at) WHERE status = 'PENDING' AND sent_at IS NOT NULL;
CREATE INDEX payouts_unsent ON payouts (created_at) WHERE sent_at IS NULL AND status = 'PENDING';

-- Rule: a payout is never sent for another amount, to another account, or by another way.
CREATE TRIGGER same_payout BEFORE UPDATE ON payouts FOR EACH ROW
    WHEN (
        (OLD.amount_paise, OLD.bank_account_id, OLD.provider, OLD.seller_id, coalesce(OLD.body, NEW.body))
        IS DISTINCT FROM (NEW.amount_paise, NEW.bank_account_id, NEW.provider, NEW.seller_id, NEW.body)
    )
    EXECUTE FUNCTION refuse_change();
CREATE TRIGGER approved AFTER INSERT ON payouts FOR EACH ROW WHEN (NEW.run_id IS NULL AND NOT NEW.is_recovered)
    EXECUTE FUNCTION require_approval('payout', 'refund_by_transfer');
