-- What holds payouts back: a failed audit, a capture whose settlement is overdue, or an unusually large run.

ALTER TABLE payout_pauses ADD audit_failed_at timestamptz CHECK (audit_failed_at IS NULL OR id = '*');
-- Rule: ending a pause that a failed audit began needs a maker and a checker.
CREATE TRIGGER resume_approved AFTER DELETE ON payout_pauses FOR EACH ROW
    WHEN (OLD.audit_failed_at IS NOT NULL)
    EXECUTE FUNCTION require_approval('resume_payouts');
CREATE TRIGGER same_audit_pause BEFORE UPDATE ON payout_pauses FOR EACH ROW
    WHEN (OLD.audit_failed_at IS NOT NULL AND NEW.audit_failed_at IS NULL)
    EXECUTE FUNCTION refuse_change();

-- Rule: no part of an order is released while the aggregator's settlement of its capture is overdue.
ALTER TABLE seller_orders
    ADD unsettled_case_id text COLLATE "C",
    ADD CONSTRAINT withheld_while_unsettled CHECK (unsettled_case_id IS NULL OR released_paise = 0);
CREATE INDEX seller_orders_unsettled ON seller_orders (unsettled_case_id) WHERE unsettled_case_id IS NOT NULL;

ALTER TABLE payout_runs
    ADD planned_paise  bigint NOT NULL DEFAULT 0,
    ADD fees_paise     bigint NOT NULL DEFAULT 0,
    ADD left_out_paise bigint NOT NULL DEFAULT 0,
    ADD limit_paise    bigint,
    ADD approval_id    text COLLATE "C" REFERENCES approvals,
    ADD funds_errors   integer NOT NULL DEFAULT 0,
    ADD note           text,
    DROP CONSTRAINT payout_runs_status_check,
    ADD CONSTRAINT payout_runs_status_check CHECK (status IN (
        'RUNNING', 'DONE', 'PAUSED', 'UNFUNDED', 'FROZEN', 'FUNDS_UNKNOWN', 'NEEDS_APPROVAL', 'SUPERSEDED'
    )),
    -- Rule: a run pays no more than its limit, which for an approved one is what the checker was shown.
    ADD CONSTRAINT within_limit CHECK (amount_paise <= limit_paise);
CREATE INDEX payout_runs_by_start ON payout_runs (started_at);
CREATE INDEX payouts_undone_by_run ON payouts (run_id) INCLUDE (amount_paise) WHERE status IN ('FAILED', 'RETURNED');
CREATE INDEX payout_runs_large ON payout_runs (id)
    WHERE status = 'NEEDS_APPROVAL' OR (approval_id IS NOT NULL AND due_at IS NOT NULL);

-- Rule: a run that needs approval continues only with one.
CREATE TRIGGER approved BEFORE UPDATE ON payout_runs FOR EACH ROW
    WHEN (
        (OLD.status = 'NEEDS_APPROVAL' AND NEW.status NOT IN ('NEEDS_APPROVAL', 'SUPERSEDED'))
        OR OLD.approval_id IS DISTINCT FROM NEW.approval_id
        OR (OLD.approval_id IS NOT NULL AND OLD.limit_paise IS DISTINCT FROM NEW.limit_paise)
    )
    EXECUTE FUNCTION require_approval('large_run');

-- What a run that needs approval would pay to each seller. It is kept until the run is over.
CREATE TABLE planned_payouts (
    run_id       text COLLATE "C" NOT NULL REFERENCES payout_runs,
    seller_id    text COLLATE "C" NOT NULL,
    amount_paise bigint NOT NULL,
    PRIMARY KEY (run_id, seller_id)
);
