-- Each not_settled case that has been closed, until a worker has freed the orders that it withheld.

CREATE TABLE closed_unsettled_cases (
    id     text COLLATE "C" PRIMARY KEY,
    due_at timestamptz
);
CREATE INDEX closed_unsettled_cases_due ON closed_unsettled_cases (due_at) WHERE due_at IS NOT NULL;

CREATE FUNCTION queue_unsettled_case() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO closed_unsettled_cases VALUES (NEW.id, NEW.closed_at) ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
-- Rule: an order is withheld only while its case is open, whoever closes that.
CREATE TRIGGER frees_orders AFTER UPDATE OF closed_at ON cases FOR EACH ROW
    WHEN (NEW.kind = 'not_settled' AND OLD.closed_at IS NULL AND NEW.closed_at IS NOT NULL)
    EXECUTE FUNCTION queue_unsettled_case();
