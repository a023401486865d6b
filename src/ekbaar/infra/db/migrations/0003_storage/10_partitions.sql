-- Time partitions: by financial year for permanent tables, and by week for those that are pruned. Both begin at
-- midnight IST.
--
-- Rule: every row has a partition. A table's first runs from MINVALUE and its last to MAXVALUE, with no gap between.
-- The last is kept ahead of the clock, and so is empty unless no worker has run for days. No stored row is moved
-- when a partition is made. A DEFAULT partition would need that, and would stop PostgreSQL reading partitions in order.
--
-- The two functions that the service may run as the owner believe its time only up to the database's own clock.

CREATE TABLE partitioned_tables (
    parent     regclass PRIMARY KEY,
    key_column name NOT NULL,
    period     text NOT NULL CHECK (period IN ('year', 'week')),
    -- Rule: no year is ever dropped, and no week until it is this old.
    kept_for   interval CHECK ((kept_for IS NOT NULL) = (period = 'week')),
    keep_if    text,  -- a condition on the rows that outlive their week
    storage    text   -- each partition's storage parameters
);

-- A bound is printed as a date, or as a time in the session's zone.
CREATE FUNCTION day_of_bound(bound text) RETURNS date LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN bound = 'MINVALUE' THEN '-infinity'
        WHEN bound = 'MAXVALUE' THEN 'infinity'
        WHEN bound LIKE '%:%' THEN ist_day(bound::timestamptz)
        ELSE bound::date
    END
$$;

-- A literal that suits both a date and a timestamptz column.
CREATE FUNCTION bound_of_day(day date) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE day
        WHEN '-infinity' THEN 'MINVALUE'
        WHEN 'infinity' THEN 'MAXVALUE'
        ELSE quote_literal(to_char(day::timestamp, 'YYYY-MM-DD') || ' 00:00+05:30')
    END
$$;

-- `ends_on` is the first day that a partition does not hold.
CREATE VIEW partitions AS
SELECT inhparent::regclass AS parent, inhrelid::regclass AS partition,
       day_of_bound(btrim(bounds[1], '''')) AS starts_on, day_of_bound(btrim(bounds[2], '''')) AS ends_on
FROM pg_inherits JOIN pg_class ON pg_class.oid = inhrelid,
     regexp_match(pg_get_expr(relpartbound, 0), 'FROM \((.*)\) TO \((.*)\)') AS bounds
WHERE inhparent = ANY(ARRAY(SELECT parent FROM partitioned_tables));

-- The first day of the next financial year, or the next Monday.
CREATE FUNCTION end_of_period(period text, day date) RETURNS date LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE period
        WHEN 'year' THEN make_date(extract(year FROM day - interval '3 months')::int + 1, 4, 1)
        WHEN 'week' THEN date_trunc('week', day::timestamp)::date + 7
    END
$$;

CREATE FUNCTION refuse_direct_write() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION '% is a partition: % is refused', TG_TABLE_NAME, TG_OP USING ERRCODE = 'restrict_violation';
END $$;

-- Attaching it makes its indexes. An identity stays with the parent.
CREATE FUNCTION create_table_like(parent regclass, name text) RETURNS regclass LANGUAGE plpgsql AS $$
DECLARE
    role text;
BEGIN
    EXECUTE format('CREATE TABLE %I (LIKE %s INCLUDING ALL EXCLUDING INDEXES EXCLUDING IDENTITY)', name, parent);
    -- Default privileges may have let others write to it.
    FOR role IN
        SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM pg_class, aclexplode(relacl) WHERE pg_class.oid = name::regclass AND grantee <> relowner
    LOOP
        EXECUTE format('REVOKE INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER ON %I FROM %s', name, role);
    END LOOP;
    RETURN name::regclass;
END $$;

CREATE PROCEDURE attach_partition(policy partitioned_tables, partition regclass, starts_on date, ends_on date)
LANGUAGE plpgsql AS $$
DECLARE
    without_statistics text := (
        SELECT string_agg(attname, ', ') FROM pg_attribute
        WHERE attrelid = policy.parent AND attnum > 0 AND NOT attisdropped AND attstattarget = 0
    );
BEGIN
    CALL keep_no_statistics(partition, coalesce(without_statistics, ''));
    IF policy.storage IS NOT NULL THEN
        EXECUTE format('ALTER TABLE %s SET (%s)', partition, policy.storage);
    END IF;
    -- Rule: a partition is written only through its parent, since a statement that names it would skip the
    -- parent's statement triggers. The first of these does not fire for a statement that names the parent.
    EXECUTE format(
        'CREATE OR REPLACE TRIGGER no_direct_write BEFORE INSERT OR UPDATE OR DELETE ON %1$s
             FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();
         CREATE OR REPLACE TRIGGER no_truncate BEFORE TRUNCATE ON %1$s
             FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();
         ALTER TABLE %2$s ATTACH PARTITION %1$s FOR VALUES FROM (%3$s) TO (%4$s)',
        partition, policy.parent, bound_of_day(starts_on), bound_of_day(ends_on)
    );
END $$;

-- Ends the last partition with the period that holds `today`, or with the one that holds its rows, and adds a new last.
-- A statement locks every partition, so a table that has kept half a year of weeks goes on in quarters.
CREATE PROCEDURE split_last_partition(policy partitioned_tables, last partitions, today date) LANGUAGE plpgsql AS $$
DECLARE
    split_on date := end_of_period(policy.period, greatest(last.starts_on, today));
    oldest date;
    newest date;
    earlier regclass := last.partition;
    earlier_name text := (SELECT relname FROM pg_class WHERE oid = last.partition);
    later regclass;
    later_name text;
BEGIN
    IF policy.period = 'week' AND (SELECT count(*) FROM partitions WHERE parent = policy.parent) > 26 THEN
        split_on := split_on + 12 * 7;
    END IF;
    EXECUTE format(
        'SELECT day_of_bound(min(%1$I)::text), day_of_bound(max(%1$I)::text) FROM %2$s',
        policy.key_column, last.partition
    ) INTO oldest, newest;
    IF oldest < split_on THEN
        split_on := end_of_period(policy.period, newest);
    END IF;
    later_name := format('%s_from_%s', policy.parent, to_char(split_on::timestamp, 'YYYYMMDD'));
    EXECUTE format('ALTER TABLE %s DETACH PARTITION %s', policy.parent, last.partition);
    IF oldest >= split_on THEN
        -- Its rows are all dated further ahead, so it stays the last, and the new partition goes before it.
        later := last.partition;
        EXECUTE format('ALTER TABLE %s RENAME TO %I', later, later_name);
        earlier := create_table_like(policy.parent, earlier_name);
    ELSE
        later := create_table_like(policy.parent, later_name);
    END IF;
    CALL attach_partition(policy, earlier, last.starts_on, split_on);
    CALL attach_partition(policy, later, split_on, 'infinity');
END $$;

-- Makes the partitions that the next seven days need, and returns how many. Writers wait while it holds or awaits the
-- table's lock. So it waits only briefly, and leaves a last partition of over `largest_bytes`, which it would have to read.
CREATE FUNCTION make_partitions(of_table regclass, instant timestamptz, largest_bytes bigint) RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET lock_timeout = '100ms' SET DateStyle = ISO AS $$
DECLARE
    today date := ist_day(least(instant, clock_timestamp()));
    policy partitioned_tables;
    last partitions;
    is_locked boolean := false;
    made integer := 0;
BEGIN
    SELECT * INTO STRICT policy FROM partitioned_tables WHERE parent = of_table;
    LOOP
        SELECT * INTO STRICT last FROM partitions WHERE parent = of_table AND ends_on = 'infinity';
        IF last.starts_on > today + 7 OR pg_relation_size(last.partition) > largest_bytes THEN
            RETURN made;
        ELSIF is_locked THEN
            CALL split_last_partition(policy, last, today);
            made := made + 1;
        ELSE
            -- And look again, since another worker may have been first.
            EXECUTE format('LOCK TABLE ONLY %s', of_table);
            is_locked := true;
        END IF;
    END LOOP;
END $$;

-- Replaces the partitions that end by `expired_at` with one new first partition, which takes over the rows that must be
-- kept. Returns the day on which that ends, or NULL if there was nothing to drop.
CREATE FUNCTION drop_expired_partitions(of_table regclass, expired_at timestamptz) RETURNS date
LANGUAGE plpgsql SECURITY DEFINER SET lock_timeout = '100ms' SET DateStyle = ISO AS $$
DECLARE
    policy partitioned_tables;
    expired regclass[];
    dropped_until date;
    first regclass;
    is_locked boolean := false;
BEGIN
    SELECT * INTO policy FROM partitioned_tables WHERE parent = of_table AND kept_for IS NOT NULL;
    IF NOT FOUND THEN
        RAISE EXCEPTION '% is kept permanently', of_table USING ERRCODE = 'restrict_violation';
    END IF;
    LOOP
        SELECT array_agg(partition), max(ends_on) INTO expired, dropped_until FROM partitions
        WHERE parent = of_table AND ends_on <= ist_day(least(expired_at, clock_timestamp() - policy.kept_for));
        IF coalesce(cardinality(expired), 0) < 2 THEN  -- The first alone would be replaced again and again.
            RETURN NULL;
        END IF;
        EXIT WHEN is_locked;
        -- And look again, since another worker may have been first.
        EXECUTE format('LOCK TABLE ONLY %s', of_table);
        is_locked := true;
    END LOOP;
    first := create_table_like(of_table, of_table || '_kept');
    EXECUTE format(
        'INSERT INTO %s SELECT * FROM %s WHERE %I < %s AND (%s)',
        first, of_table, policy.key_column, bound_of_day(dropped_until), policy.keep_if
    );
    EXECUTE format('DROP TABLE %s', array_to_string(expired, ', '));
    EXECUTE format('ALTER TABLE %s RENAME TO %I', first, of_table || '_first');
    CALL attach_partition(policy, first, '-infinity', dropped_until);
    RETURN dropped_until;
END $$;

REVOKE ALL ON FUNCTION make_partitions, drop_expired_partitions FROM PUBLIC;

-- For the rows that dropping does not reach. It has only its caller's privileges. A ctid may also name a row of
-- another partition, which is why the condition is given twice.
CREATE FUNCTION delete_expired_rows(of_table regclass, expired_at timestamptz, at_most integer) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    is_expired text;
    deleted bigint;
BEGIN
    SELECT format('%I < %s AND (%s) IS NOT TRUE', key_column, bound_of_day(ist_day(expired_at)), keep_if)
    INTO STRICT is_expired FROM partitioned_tables WHERE parent = of_table AND kept_for IS NOT NULL;
    EXECUTE format(
        'DELETE FROM %1$s WHERE %2$s AND ctid = ANY(ARRAY(
             SELECT ctid FROM %1$s WHERE %2$s LIMIT %3$s FOR UPDATE SKIP LOCKED
         ))',
        of_table, is_expired, at_most
    );
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN deleted;
END $$;

-- The rest is for migrations.

-- Frees an ordinary table's names for the partitioned table that will adopt it, and whose triggers replace its own.
CREATE PROCEDURE set_aside_as_first_partition(of_table regclass) LANGUAGE plpgsql AS $$
DECLARE
    old_name text := of_table;
    name text;
BEGIN
    FOR name IN SELECT tgname FROM pg_trigger WHERE tgrelid = of_table AND NOT tgisinternal LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', name, of_table);
    END LOOP;
    FOR name IN SELECT indexrelid::regclass FROM pg_index WHERE indrelid = of_table LOOP
        EXECUTE format(
            'ALTER INDEX %s RENAME TO %I', name, old_name || '_first_' || regexp_replace(name, '^' || old_name || '_', '')
        );
    END LOOP;
    EXECUTE format('ALTER TABLE %s RENAME TO %I', of_table, old_name || '_first');
END $$;

CREATE PROCEDURE start_partitions(of_table regclass, period text, kept_for interval, keep_if text, storage text)
LANGUAGE plpgsql AS $$
DECLARE
    policy partitioned_tables;
    first regclass := to_regclass(of_table || '_first');
BEGIN
    INSERT INTO partitioned_tables
    SELECT of_table, attname, period, kept_for, keep_if, storage
    FROM pg_partitioned_table JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0])
    WHERE partrelid = of_table AND attnotnull
    RETURNING * INTO STRICT policy;
    first := coalesce(first, create_table_like(of_table, of_table || '_first'));
    CALL attach_partition(policy, first, '-infinity', 'infinity');
    PERFORM make_partitions(of_table, 'infinity', NULL);
END $$;

-- Call one of these on a table that is PARTITION BY RANGE on a date or timestamptz column that is NOT NULL.
CREATE PROCEDURE partition_by_year(of_table regclass, storage text = NULL) LANGUAGE plpgsql AS $$
BEGIN
    CALL start_partitions(of_table, 'year', NULL, NULL, storage);
END $$;

-- `keep_if` is run while writers wait, so it must find its rows by an index.
CREATE PROCEDURE partition_by_week(of_table regclass, kept_for interval, keep_if text = 'false', storage text = NULL)
LANGUAGE plpgsql AS $$
BEGIN
    CALL start_partitions(of_table, 'week', kept_for, keep_if, storage);
END $$;
