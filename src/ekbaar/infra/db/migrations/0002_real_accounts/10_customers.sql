-- The customers under which aggregators keep buyers' saved cards. Of the cards themselves nothing is kept.

CREATE TABLE customers (
    id                   text COLLATE "C" PRIMARY KEY,
    provider             text COLLATE "C" NOT NULL,
    provider_customer_id text COLLATE "C" NOT NULL,
    buyer_id             text COLLATE "C" NOT NULL,
    account_created_at   timestamptz,  -- NULL for a guest's or an erased buyer's, which is never paid under
    is_cleared           boolean NOT NULL DEFAULT false,  -- its cards have been deleted, and it is looked at once more
    errors               integer NOT NULL DEFAULT 0,
    due_at               timestamptz CHECK (due_at IS NULL OR account_created_at IS NULL),  -- once it is erased
    -- Rule: two buyers never share a customer.
    UNIQUE (provider_customer_id, provider),
    -- Rule: a buyer has one customer at each aggregator.
    UNIQUE (buyer_id, account_created_at, provider)
);
CREATE INDEX customers_due ON customers (provider, due_at) WHERE due_at IS NOT NULL;

-- Those whose cards it waits to see deleted.
ALTER TABLE erasures ADD customer_ids text[] NOT NULL DEFAULT '{}';

-- Format 1 gave Cashfree a hash of the buyer's id with every order, so cards may be saved under it already.
-- It stays the buyer's own only if one account, and no guest, paid by card under that id.
INSERT INTO customers (id, provider, provider_customer_id, buyer_id, account_created_at)
SELECT 'cus_' || substr(min(payments.id), 5), 'cashfree',
       left(encode(sha256(convert_to(buyer_id, 'UTF8')), 'hex'), 32), buyer_id,
       CASE WHEN count(account_created_at) = count(*) AND count(DISTINCT account_created_at) = 1
            THEN min(account_created_at) END
FROM payments JOIN checkouts ON checkouts.id = payments.checkout_id
WHERE provider = 'cashfree' AND method = 'card' AND buyer_phone <> ''
GROUP BY buyer_id;
