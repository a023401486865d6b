-- Who may call us.

CREATE TABLE api_keys (
    id          text COLLATE "C" PRIMARY KEY,
    application text NOT NULL,
    scopes      text[] NOT NULL CHECK (scopes <> '{}' AND scopes <@ '{read,pay,refund,sellers,admin}'),
    key_hash    text COLLATE "C" NOT NULL UNIQUE,
    created_at  timestamptz NOT NULL,
    revoked_at  timestamptz
);
