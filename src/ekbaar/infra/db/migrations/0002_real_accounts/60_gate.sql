-- What each payee is owed according to the ledger's entries, not the balance cache. The gate checks it before a
-- transfer is sent. The service's role can read these tables, but not write them.

-- The sum of a `seller_payable` account's entries, except those in entries_after_checkpoint.
CREATE TABLE checkpoints (
    account       text COLLATE "C" PRIMARY KEY,
    balance_paise bigint NOT NULL
) WITH (fillfactor = 70);

-- Entries not yet in a checkpoint, which the trigger `post_entries` lists. No id or time can serve as a watermark, since
-- journals commit out of order.
CREATE TABLE entries_after_checkpoint (
    journal_id bigint NOT NULL,
    line       integer NOT NULL,
    account    text COLLATE "C" NOT NULL,
    posted_at  timestamptz NOT NULL,
    PRIMARY KEY (account, journal_id, line)
);
CALL vacuum_as_queue('entries_after_checkpoint');

-- The only way to advance a checkpoint. It sums the entries itself, so it is safe for any role to call.
CREATE FUNCTION advance_checkpoints(at_most integer) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    counted bigint;
BEGIN
    WITH taken AS (
        DELETE FROM entries_after_checkpoint
        WHERE ctid = ANY(ARRAY(SELECT ctid FROM entries_after_checkpoint ORDER BY account LIMIT at_most))
        RETURNING *
    ), added AS (
        INSERT INTO checkpoints
        SELECT account, coalesce(sum((
            SELECT amount_paise FROM entries
            WHERE journal_id = taken.journal_id AND posted_at = taken.posted_at AND line = taken.line
        )), 0) FROM taken GROUP BY account
        ON CONFLICT (account) DO UPDATE SET balance_paise = checkpoints.balance_paise + excluded.balance_paise
    )
    SELECT count(*) INTO counted FROM taken;
    RETURN counted;
END $$;
DO $$
BEGIN
    EXECUTE format('ALTER FUNCTION advance_checkpoints SET search_path = %I, pg_temp', current_schema());
END $$;

-- What is payable to a seller, according to the entries. Negative if the seller owes us.
CREATE FUNCTION proved_payable(seller_id text) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    payable text COLLATE "C" := 'seller_payable:' || seller_id;
BEGIN
    RETURN -coalesce((SELECT balance_paise FROM checkpoints WHERE account = payable), 0) - coalesce((
        SELECT sum((
            SELECT amount_paise FROM entries
            WHERE journal_id = later.journal_id AND posted_at = later.posted_at AND line = later.line
        ))
        FROM entries_after_checkpoint AS later WHERE later.account = payable
    ), 0);
END $$;

-- How much a payout's journals have debited from its payee's payable account.
CREATE FUNCTION booked_for(payout payouts) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT coalesce(sum((
            SELECT sum(amount_paise) FILTER (
                WHERE account = coalesce('seller_payable:' || payout.seller_id, 'buyer_payable')
            ) FROM entries WHERE journal_id = id AND posted_at = journals.posted_at
        )), 0)
        FROM journals WHERE cause_id = payout.id AND checkout_id IS NULL
    );
END $$;

CREATE INDEX payouts_by_refund ON payouts (refund_id) WHERE refund_id IS NOT NULL;

-- What the payee is still owed after all booked payouts. For a buyer, only the refund's checkout counts.
CREATE FUNCTION proved_after(payout payouts) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    checkout text COLLATE "C";
BEGIN
    IF payout.seller_id IS NOT NULL THEN
        RETURN proved_payable(payout.seller_id);
    END IF;
    SELECT checkout_id INTO checkout FROM refunds WHERE id = payout.refund_id;
    RETURN -(
        SELECT coalesce(sum((
            SELECT sum(amount_paise) FILTER (WHERE account = 'buyer_payable')
            FROM entries WHERE journal_id = id AND posted_at = journals.posted_at
        )), 0)
        FROM journals WHERE checkout_id = checkout
    ) - (
        SELECT coalesce(sum(booked_for(payouts)), 0) FROM payouts
        WHERE refund_id = ANY(ARRAY(SELECT id FROM refunds WHERE checkout_id = checkout) || payout.refund_id)
    );
END $$;

ALTER TABLE payouts ADD COLUMN last_sent_at timestamptz;
-- The first release recorded no time for a resend. None can be later than the payout's last lease or this upgrade.
UPDATE payouts SET last_sent_at = greatest(sent_at, coalesce(due_at, now()))
WHERE status = 'PENDING' AND sent_at IS NOT NULL AND provider_payout_id IS NULL;

-- Rule: a payout is sent or resent only if its full amount is booked, and its payee's balance is not negative.
CREATE FUNCTION check_payout_is_proved() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF booked_for(NEW) <> NEW.amount_paise OR proved_after(NEW) < 0 THEN
        RAISE EXCEPTION 'the entries do not bear out payout %', NEW.id
            USING ERRCODE = 'check_violation', CONSTRAINT = 'proved';
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER proved AFTER UPDATE ON payouts FOR EACH ROW
    WHEN (NEW.last_sent_at > coalesce(OLD.last_sent_at, '-infinity') OR (OLD.body IS NULL AND NEW.body IS NOT NULL))
    EXECUTE FUNCTION check_payout_is_proved();
