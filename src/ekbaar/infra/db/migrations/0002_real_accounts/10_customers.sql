-- The aggregators' customer records, which hold buyers' saved cards. We store nothing about the cards.

CREATE TABLE customers (
    id                   text COLLATE "C" PRIMARY KEY,
    provider             text COLLATE "C" NOT NULL,
    provider_customer_id text COLLATE "C" NOT NULL,
    buyer_id             text COLLATE "C" NOT NULL,
    account_created_at   timestamptz,  -- NULL for a guest or an erased buyer; no payment uses such a customer
    is_cleared           boolean NOT NULL DEFAULT false,  -- its cards are deleted; it is checked once more
    errors               integer NOT NULL DEFAULT 0,
    due_at               timestamptz CHECK (due_at IS NULL OR account_created_at IS NULL),  -- set on erasure
    -- Rule: two buyers never share a customer.
    UNIQUE (provider_customer_id, provider),
    -- Rule: a buyer has one customer at each aggregator.
    UNIQUE (buyer_id, account_created_at, provider)
);
CREATE INDEX customers_due ON customers (provider, due_at) WHERE due_at IS NOT NULL;

-- The customers whose saved cards the erasure is waiting to see deleted.
ALTER TABLE erasures ADD customer_ids text[] NOT NULL DEFAULT '{}';

-- The first release sent Cashfree a hash of the buyer's id with every order, so cards may be saved under it.
-- The buyer keeps that customer only if one account, and no guest, paid by card under that id.
INSERT INTO customers (id, provider, provider_customer_id, buyer_id, account_created_at)
SELECT 'cus_' || substr(min(payments.id), 5), 'cashfree',
       left(encode(sha256(convert_to(buyer_id, 'UTF8')), 'hex'), 32), buyer_id,
       CASE WHEN count(account_created_at) = count(*) AND count(DISTINCT account_created_at) = 1
            THEN min(account_created_at) END
FROM payments JOIN checkouts ON checkouts.id = payments.checkout_id
WHERE provider = 'cashfree' AND method = 'card' AND buyer_phone <> ''
GROUP BY buyer_id;
