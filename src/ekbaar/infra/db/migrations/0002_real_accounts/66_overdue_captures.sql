-- The two ways to release orders whose settlement is overdue: an adjustment, or a waiver. Each needs an approval.

-- A queue of the not_settled cases that an approved adjustment has closed. A worker lifts the hold on their orders.
CREATE TABLE adjusted_unsettled_cases (
    id     text COLLATE "C" PRIMARY KEY,
    due_at timestamptz
);
CREATE INDEX adjusted_unsettled_cases_due ON adjusted_unsettled_cases (due_at) WHERE due_at IS NOT NULL;
CREATE TRIGGER approved BEFORE INSERT ON adjusted_unsettled_cases FOR EACH ROW
    EXECUTE FUNCTION require_approval('adjustment');

CREATE FUNCTION queue_adjusted_case() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO adjusted_unsettled_cases SELECT NEW.id, NEW.closed_at
    WHERE EXISTS (SELECT FROM approvals WHERE decided_in = pg_current_xact_id() AND kind = 'adjustment')
    ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
CREATE TRIGGER frees_orders_if_adjusted AFTER UPDATE OF closed_at ON cases FOR EACH ROW
    WHEN (NEW.kind = 'not_settled' AND OLD.closed_at IS NULL AND NEW.closed_at IS NOT NULL)
    EXECUTE FUNCTION queue_adjusted_case();

-- Rule: paying a seller for an order that the aggregator has not settled needs a maker and a checker.
ALTER TABLE seller_orders ADD is_settlement_waived boolean NOT NULL DEFAULT false;
CREATE TRIGGER waiver_approved BEFORE UPDATE ON seller_orders FOR EACH ROW
    WHEN (NEW.is_settlement_waived AND NOT OLD.is_settlement_waived)
    EXECUTE FUNCTION require_approval('release_order');
