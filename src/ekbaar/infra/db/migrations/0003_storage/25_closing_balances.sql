-- A locked month keeps each seller's closing balances too, and not only their total. A report on an old period then
-- starts from them, and reads no later entry. An account that stood at zero has no row.
DROP TRIGGER append_only ON closing_balances;
TRUNCATE closing_balances;
ALTER TABLE closing_balances DROP CONSTRAINT closing_balances_month_id_fkey;
INSERT INTO closing_balances
WITH by_month AS MATERIALIZED (
    SELECT account, date_trunc('month', ist_day(posted_at)::timestamp)::date AS month, sum(amount_paise) AS paise
    FROM entries WHERE posted_at < (SELECT max(ends_at) FROM month_locks) GROUP BY 1, 2
)
SELECT id, account, sum(paise) FROM month_locks JOIN by_month ON month < ist_day(ends_at)
GROUP BY id, account HAVING sum(paise) <> 0;
ALTER TABLE closing_balances ADD FOREIGN KEY (month_id) REFERENCES month_locks;
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON closing_balances
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
