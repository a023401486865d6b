-- A dropped column's values stay on disk until their table is rewritten, which CLUSTER does.

ALTER TABLE checkouts
    DROP buyer_phone, DROP buyer_email,
    -- Rule: an erased buyer leaves no hash behind.
    ADD CONSTRAINT checkouts_erased_whole CHECK (num_nulls(phone_hash, email_hash, contacts_ciphertext) IN (0, 3));
CLUSTER checkouts USING checkouts_pkey;
CREATE INDEX checkouts_by_phone ON checkouts (phone_hash, created_at) WHERE phone_hash IS NOT NULL;
CALL keep_no_statistics('checkouts', 'email_hash, contacts_ciphertext');
ALTER INDEX checkouts_by_turn RENAME TO checkouts_by_slot;

ALTER TABLE dispute_evidence DROP content, ALTER size_bytes SET NOT NULL, ALTER ciphertext SET NOT NULL;
CLUSTER dispute_evidence USING dispute_evidence_pkey;

-- Rule: a seller order's seller exists. A foreign key would have every sale lock its seller's row.
ALTER TABLE seller_orders DROP CONSTRAINT seller_orders_seller_id_fkey;
CREATE FUNCTION check_seller_exists() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM sellers WHERE id = NEW.seller_id;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'there is no seller %', NEW.seller_id USING ERRCODE = 'foreign_key_violation';
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER seller_exists AFTER INSERT ON seller_orders FOR EACH ROW
    WHEN (NEW.seller_id IS NOT NULL) EXECUTE FUNCTION check_seller_exists();
CREATE TRIGGER new_seller_exists AFTER UPDATE ON seller_orders FOR EACH ROW
    WHEN (NEW.seller_id IS NOT NULL AND NEW.seller_id IS DISTINCT FROM OLD.seller_id)
    EXECUTE FUNCTION check_seller_exists();
CREATE TRIGGER never_removed BEFORE DELETE ON sellers FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER keeps_its_id BEFORE UPDATE ON sellers FOR EACH ROW WHEN (NEW.id <> OLD.id) EXECUTE FUNCTION refuse_change();
