-- Tables and columns take the names that the code has for them. No row is rewritten.

-- Rule: a column that holds ciphertext is named `encrypted_*`. Key rotation and the audit log find it by that.
ALTER TABLE approvals RENAME sealed_request TO encrypted_request;
ALTER TABLE bank_accounts RENAME sealed_number TO encrypted_number;
ALTER TABLE erasures RENAME sealed_value TO encrypted_value;
ALTER TABLE hashing_key RENAME sealed_key TO encrypted_key;
ALTER TABLE logins RENAME sealed_totp_secret TO encrypted_totp_secret;
ALTER TABLE originals RENAME sealed_key TO encrypted_key;
ALTER TABLE pans RENAME sealed_pan TO encrypted_pan;
ALTER TABLE previews RENAME sealed_content TO encrypted_content;
ALTER TABLE subscribers RENAME sealed_secret TO encrypted_secret;

DO $$
DECLARE
    old_name text;
    new_name text;
    constraint_name text;
BEGIN
    FOR old_name, new_name IN VALUES
        ('alarms',              'outside_signals'),
        ('deeds',               'operator_actions'),
        ('leads',               'recovery_items'),
        ('moving_in',           'opening_day'),
        ('original_parts',      'source_file_parts'),
        ('originals',           'source_files'),
        ('provider_conditions', 'provider_health'),
        ('pulse',               'heartbeat'),
        ('refund_tries',        'refund_attempts'),
        ('rehearsals',          'dry_runs'),
        ('sign_in_tries',       'sign_in_attempts')
    LOOP
        -- PostgreSQL named these after their table. Which of them exist depends on its version.
        FOR constraint_name IN
            SELECT conname FROM pg_constraint WHERE conrelid = old_name::regclass AND conname ^@ old_name
        LOOP
            EXECUTE format(
                'ALTER TABLE %I RENAME CONSTRAINT %I TO %I',
                old_name, constraint_name, replace(constraint_name, old_name, new_name)
            );
        END LOOP;
        EXECUTE format('ALTER TABLE %I RENAME TO %I', old_name, new_name);
    END LOOP;
END $$;

ALTER TABLE bank_lines RENAME original_id TO source_file_id;
ALTER TABLE settlement_lines RENAME original_id TO source_file_id;
ALTER TABLE source_file_parts RENAME original_id TO source_file_id;
ALTER TABLE source_file_parts RENAME CONSTRAINT source_file_parts_original_id_fkey TO source_file_parts_source_file_id_fkey;
ALTER TABLE statements RENAME original_id TO source_file_id;
ALTER TABLE statements RENAME CONSTRAINT statements_original_id_fkey TO statements_source_file_id_fkey;
ALTER TABLE batches RENAME misfeed_lines TO fee_mismatch_lines;
ALTER TABLE batches RENAME misfeed_example TO fee_mismatch_example;

ALTER VIEW doubts RENAME TO restore_signals;
ALTER VIEW restore_signals RENAME vouched_at TO consistent_at;
ALTER TABLE heartbeat RENAME vouched_at TO consistent_at;
ALTER TABLE recoveries RENAME vouched_at TO consistent_at;
ALTER TABLE recoveries RENAME wary_until TO check_before_send_until;
ALTER INDEX recoveries_wary RENAME TO recoveries_by_check_before_send;
ALTER TABLE recovery_items RENAME clue TO evidence;
ALTER TABLE recovery_items RENAME is_stray TO is_orphan;
ALTER INDEX leads_stray RENAME TO recovery_items_orphaned;
ALTER INDEX leads_due RENAME TO recovery_items_due;

ALTER TABLE charges RENAME first_heard_at TO first_seen_at;
ALTER INDEX refund_tries_by_checkout RENAME TO refund_attempts_by_checkout;
ALTER INDEX refund_tries_by_arn RENAME TO refund_attempts_by_arn;

ALTER TABLE provider_health RENAME condition TO health;
ALTER TABLE sign_in_attempts RENAME tries TO attempts;
ALTER INDEX sign_in_tries_by_age RENAME TO sign_in_attempts_by_age;

ALTER TABLE waiting_room RENAME next_turn_at TO next_slot_at;
ALTER INDEX waiting_places_by_turn RENAME TO waiting_places_by_slot;
DROP TRIGGER in_trail ON waiting_room;
DROP TRIGGER not_behind_trail ON waiting_room;
CALL keep_trail_of('waiting_room', 'next_slot_at, as_of');

-- The arguments name columns that are of no interest. Of a secret, the audit log shows only that it changed.
-- It runs as the owner, since the service's role may not write to the log.
CREATE OR REPLACE FUNCTION note_in_trail() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    was jsonb := to_jsonb(OLD) - coalesce(TG_ARGV, '{}');
    now_is jsonb := to_jsonb(NEW) - coalesce(TG_ARGV, '{}');
    -- The subject is the table's name, except for two that the API shows under names of its own.
    shown_as text := CASE TG_TABLE_NAME
        WHEN 'operator_actions' THEN 'deeds' WHEN 'opening_day' THEN 'moving_in' ELSE TG_TABLE_NAME
    END;
    noted bigint;
BEGIN
    INSERT INTO trail (at, actor, database_user, subject, subject_id, before, after)
    SELECT coalesce(nullif(current_setting('ekbaar.now', true), '')::timestamptz, now()),
           coalesce(nullif(current_setting('ekbaar.actor', true), ''), 'SQL'),
           session_user, shown_as, coalesce(now_is, was) ->> 'id',
           jsonb_object_agg(name, CASE WHEN is_secret THEN '"…"' ELSE was -> name END) FILTER (WHERE was ? name),
           jsonb_object_agg(name, CASE WHEN is_secret THEN '"…"' ELSE now_is -> name END) FILTER (WHERE now_is ? name)
    FROM jsonb_object_keys(coalesce(now_is, was)) AS name,
         LATERAL (SELECT name ~ '^encrypted_|_hash$') AS s (is_secret)
    WHERE was -> name IS DISTINCT FROM now_is -> name
    HAVING count(*) > 0
    RETURNING id INTO noted;
    IF FOUND THEN
        INSERT INTO unsealed VALUES ('trail', noted, 1, int8multirange(int8range(noted, noted + 1)));
    END IF;
    RETURN NULL;
END $$;

-- Rule: what the maker wrote never changes, and it is decided once, by somebody who may.
CREATE OR REPLACE FUNCTION check_approval() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    verdict text[] := '{status,checker_id,note,decided_at,decided_in}';
    may_change text[] := '{encrypted_request,result_id}' || CASE OLD.status WHEN 'PENDING' THEN verdict END;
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

-- Rule: such a change is made only in the transaction that approves it. The arguments are kinds of approval.
CREATE OR REPLACE FUNCTION require_approval() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM approvals WHERE decided_in = pg_current_xact_id() AND kind = ANY(TG_ARGV);
    IF NOT FOUND AND NOT EXISTS (SELECT FROM dry_runs) THEN
        RAISE EXCEPTION 'this change to % needs a maker and a checker', TG_TABLE_NAME
            USING ERRCODE = 'check_violation';
    END IF;
    RETURN NEW;
END $$;
