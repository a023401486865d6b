-- Who may call us, what needs two people, and the trail of who changed what.

CREATE TABLE trail (
    id            bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at            timestamptz NOT NULL,
    actor         text NOT NULL,
    database_user text NOT NULL,
    subject       text COLLATE "C" NOT NULL,  -- the table
    subject_id    text COLLATE "C" NOT NULL,
    before        jsonb,  -- only the columns that changed; NULL for a new row
    after         jsonb   -- NULL for a deleted one
);
CREATE INDEX trail_by_subject ON trail (subject_id, id) WHERE subject_id IS NOT NULL;
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON trail
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
ALTER TABLE trail ENABLE ALWAYS TRIGGER append_only;

-- The arguments name columns that are of no interest. Of a secret, the trail shows only that it changed.
-- It runs as the owner, since the service's role may not write to the trail.
CREATE FUNCTION note_in_trail() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    was jsonb := to_jsonb(OLD) - coalesce(TG_ARGV, '{}');
    now_is jsonb := to_jsonb(NEW) - coalesce(TG_ARGV, '{}');
    noted bigint;
BEGIN
    INSERT INTO trail (at, actor, database_user, subject, subject_id, before, after)
    SELECT coalesce(nullif(current_setting('ekbaar.now', true), '')::timestamptz, now()),
           coalesce(nullif(current_setting('ekbaar.actor', true), ''), 'SQL'),
           session_user, TG_TABLE_NAME, coalesce(now_is, was) ->> 'id',
           jsonb_object_agg(name, CASE WHEN is_secret THEN '"…"' ELSE was -> name END) FILTER (WHERE was ? name),
           jsonb_object_agg(name, CASE WHEN is_secret THEN '"…"' ELSE now_is -> name END) FILTER (WHERE now_is ? name)
    FROM jsonb_object_keys(coalesce(now_is, was)) AS name, LATERAL (SELECT name ~ '^sealed_|_hash$') AS s (is_secret)
    WHERE was -> name IS DISTINCT FROM now_is -> name
    HAVING count(*) > 0
    RETURNING id INTO noted;
    IF FOUND THEN
        INSERT INTO unsealed VALUES ('trail', noted, 1, int8multirange(int8range(noted, noted + 1)));
    END IF;
    RETURN NULL;
END $$;
-- Or anybody could hang it on a temporary table, and so write what they liked.
REVOKE EXECUTE ON FUNCTION note_in_trail FROM PUBLIC;

-- Rule: every change to such a table is in the trail, whoever makes it and by whatever means.
CREATE PROCEDURE keep_trail_of(subject regclass, dull_columns text DEFAULT '') LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format(
        'CREATE TRIGGER in_trail AFTER INSERT OR UPDATE OR DELETE ON %1$s
             FOR EACH ROW EXECUTE FUNCTION note_in_trail(%2$s);
         CREATE TRIGGER not_behind_trail BEFORE TRUNCATE ON %1$s EXECUTE FUNCTION refuse_change();
         ALTER TABLE %1$s ENABLE ALWAYS TRIGGER in_trail, ENABLE ALWAYS TRIGGER not_behind_trail',
        subject, dull_columns
    );
END $$;

CREATE TABLE operators (
    id          text COLLATE "C" PRIMARY KEY,
    role        text NOT NULL CHECK (role IN ('support', 'finance', 'admin')),
    created_at  timestamptz NOT NULL,
    disabled_at timestamptz
);
CALL keep_trail_of('operators');

-- How an operator signs in to the console. Until they have followed their invitation, there is no password.
CREATE TABLE logins (
    id                 text COLLATE "C" PRIMARY KEY REFERENCES operators,
    password_hash      text,
    sealed_totp_secret text NOT NULL,
    -- Rule: a code is good once. This is the 30-second step of the last that was used.
    totp_step          bigint NOT NULL DEFAULT 0,
    invitation_hash    text COLLATE "C" UNIQUE,
    invited_until      timestamptz,
    CHECK ((password_hash IS NULL) <> (invitation_hash IS NULL))
);
CALL keep_trail_of('logins', 'totp_step');

-- By the name that was typed, whether or not anybody has it, so that a lock tells nothing about who does.
CREATE TABLE sign_in_tries (
    name_hash    text COLLATE "C" PRIMARY KEY,
    tries        integer NOT NULL,
    locked_until timestamptz NOT NULL
);
CREATE INDEX sign_in_tries_by_age ON sign_in_tries (locked_until);

CREATE TABLE sessions (
    token_hash  text COLLATE "C" PRIMARY KEY,
    operator_id text COLLATE "C" NOT NULL REFERENCES logins ON DELETE CASCADE,
    started_at  timestamptz NOT NULL,
    seen_at     timestamptz NOT NULL,
    notice      text  -- for the next page to show
);
CREATE INDEX sessions_by_operator ON sessions (operator_id);

-- What a person did in the console, where that changes no table with a trail of its own.
CREATE TABLE deeds (
    id   text COLLATE "C" NOT NULL,  -- of what they did it to
    deed text NOT NULL
);
CALL keep_trail_of('deeds');

-- Rule: a form that is sent twice acts once.
CREATE TABLE submissions (
    token_hash text COLLATE "C" NOT NULL REFERENCES sessions ON DELETE CASCADE,
    key        text COLLATE "C" NOT NULL,
    led_to     text,  -- NULL while it is being carried out
    PRIMARY KEY (token_hash, key)
);

CREATE TABLE api_keys (
    id          text COLLATE "C" PRIMARY KEY,
    application text NOT NULL,
    operator_id text COLLATE "C" REFERENCES operators,
    scopes      text[] NOT NULL CHECK (scopes <> '{}' AND scopes <@ '{read,pay,refund,sellers,admin}'),
    key_hash    text COLLATE "C" NOT NULL UNIQUE,
    created_at  timestamptz NOT NULL,
    revoked_at  timestamptz,
    -- Rule: a person's key moves money only through approvals.
    CHECK (operator_id IS NULL OR scopes = '{read}')
);
CALL keep_trail_of('api_keys');

CREATE TABLE approvals (
    id             text COLLATE "C" PRIMARY KEY,
    kind           text NOT NULL,
    key            text NOT NULL,
    sealed_request text NOT NULL,  -- it may hold an account number or a PAN
    request_hash   text NOT NULL,
    reason         text NOT NULL,
    summary        text NOT NULL,
    lines          jsonb NOT NULL,
    status         text NOT NULL CHECK (status IN ('PENDING', 'APPROVED', 'REJECTED', 'UNCHECKED')),
    maker_id       text COLLATE "C" NOT NULL REFERENCES operators,
    checker_id     text COLLATE "C" REFERENCES operators,
    note           text,
    result_id      text,
    created_at     timestamptz NOT NULL,
    decided_at     timestamptz,
    decided_in     xid8,
    UNIQUE (key, maker_id),
    -- Rule: the checker is not the maker.
    CHECK (status <> 'APPROVED' OR (checker_id IS NOT NULL AND checker_id <> maker_id)),
    -- Rule: only a small refund goes unchecked.
    CHECK (status <> 'UNCHECKED' OR kind = 'refund')
);
CREATE INDEX approvals_pending ON approvals (id) WHERE decided_at IS NULL;
CREATE INDEX approvals_by_transaction ON approvals (decided_in) WHERE decided_in IS NOT NULL;
CALL keep_trail_of('approvals', 'decided_in');

-- Rule: what the maker wrote never changes, and it is decided once, by somebody who may.
CREATE FUNCTION check_approval() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    verdict text[] := '{status,checker_id,note,decided_at,decided_in}';
    may_change text[] := '{sealed_request,result_id}' || CASE OLD.status WHEN 'PENDING' THEN verdict END;
BEGIN
    IF TG_OP = 'INSERT' AND NEW.status = 'PENDING' AND NEW.decided_in IS NULL THEN
        RETURN NEW;
    END IF;
    IF TG_OP <> 'UPDATE' OR to_jsonb(OLD) - may_change <> to_jsonb(NEW) - may_change THEN
        RAISE EXCEPTION 'an approval starts pending, and is never edited' USING ERRCODE = 'check_violation';
    END IF;
    IF (OLD.status, NEW.status) = ('PENDING', 'APPROVED') THEN
        IF (
            SELECT count(*) FROM operators
            WHERE disabled_at IS NULL AND (id = NEW.maker_id OR (id = NEW.checker_id AND role <> 'support'))
        ) < 2 THEN
            RAISE EXCEPTION 'an approval needs a maker and a checker who may' USING ERRCODE = 'check_violation';
        END IF;
    END IF;
    IF OLD.status = 'PENDING' THEN
        NEW.decided_in := CASE WHEN NEW.status IN ('APPROVED', 'UNCHECKED') THEN pg_current_xact_id() END;
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER decided_once BEFORE INSERT OR UPDATE OR DELETE ON approvals
    FOR EACH ROW EXECUTE FUNCTION check_approval();

-- A request is tried out before anybody approves it, to show the checker what it would do. A row here lets that
-- through, and makes sure that it is never committed.
CREATE TABLE rehearsals (approval_id text COLLATE "C" PRIMARY KEY);
CREATE CONSTRAINT TRIGGER never_committed AFTER INSERT ON rehearsals DEFERRABLE INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION refuse_change();

-- Rule: such a change is made only in the transaction that approves it. The arguments are kinds of approval.
CREATE FUNCTION require_approval() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM approvals WHERE decided_in = pg_current_xact_id() AND kind = ANY(TG_ARGV);
    IF NOT FOUND AND NOT EXISTS (SELECT FROM rehearsals) THEN
        RAISE EXCEPTION 'this change to % needs a maker and a checker', TG_TABLE_NAME
            USING ERRCODE = 'check_violation';
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER approved BEFORE INSERT ON journals
    FOR EACH ROW WHEN (NEW.kind IN ('adjustment', 'top_up', 'tax_deposit', 'withdrawal', 'opening'))
    EXECUTE FUNCTION require_approval('adjustment', 'top_up', 'tax_deposit', 'withdrawal', 'opening');
CALL keep_trail_of('month_locks');
