-- A payment's row is written four times, so it is kept narrow.

CREATE TYPE step AS (at timestamptz, status text, cause text, detail text);
CREATE FUNCTION pg_temp.steps(history jsonb) RETURNS step[] LANGUAGE sql AS $$
    SELECT ARRAY(SELECT step FROM jsonb_populate_recordset(NULL::step, history) AS step)
$$;

DROP TRIGGER allowed_moves ON payments;
ALTER TABLE payments
    ALTER history TYPE step[] USING pg_temp.steps(history),
    ALTER handover TYPE jsonb USING CASE
        WHEN charge_id IS NULL THEN handover - 'fields' ELSE handover - '{fields,uri,fields_ciphertext}'::text[]
    END;
CREATE TRIGGER allowed_moves BEFORE UPDATE OF status, history, charge_id, amount_paise ON payments
    FOR EACH ROW EXECUTE FUNCTION check_payment_move();
DROP FUNCTION pg_temp.steps;
CALL keep_no_statistics('payments', 'handover, history');

-- Citus does not pass on to a shard a trigger that names TRUNCATE along with other events.
CREATE OR REPLACE TRIGGER append_only BEFORE UPDATE OR DELETE ON reversals FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER no_truncate BEFORE TRUNCATE ON reversals FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE OR REPLACE TRIGGER append_only BEFORE UPDATE OR DELETE ON seals FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER no_truncate BEFORE TRUNCATE ON seals FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
