-- What every domain uses. Ids and account names are compared byte by byte (COLLATE "C") in every table.

CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION '% is append-only: % is refused', TG_TABLE_NAME, TG_OP USING ERRCODE = 'restrict_violation';
END $$;

-- A table that is also a queue is vacuumed by how many rows have left the queue, and not by its whole size.
-- Until then, each look at the queue's index has to step over them.
CREATE PROCEDURE vacuum_as_queue(queue regclass) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format(
        'ALTER TABLE %s SET (autovacuum_vacuum_threshold = 20000, autovacuum_vacuum_scale_factor = 0.001)', queue
    );
END $$;

-- For columns that no plan depends on. ANALYZE would spend longer on these than on all the rest.
CREATE PROCEDURE keep_no_statistics(of_table regclass, columns text) LANGUAGE plpgsql AS $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY string_to_array(columns, ', ') LOOP
        EXECUTE format('ALTER TABLE %s ALTER %I SET STATISTICS 0', of_table, name);
    END LOOP;
END $$;

CREATE FUNCTION ist_day(instant timestamptz) RETURNS date LANGUAGE sql IMMUTABLE AS $$
    SELECT ((instant AT TIME ZONE 'UTC') + interval '5:30')::date
$$;

-- A commit waits for the synchronous standby only if it wrote something. Setting this is the least that counts
-- as a write: it takes no row's lock, leaves no dead row, and is unseen by logical decoding. Its value means nothing.
CREATE SEQUENCE standby_waits;
-- Every connection uses it before anything else, even one whose role has yet to be granted its tables.
GRANT UPDATE ON SEQUENCE standby_waits TO PUBLIC;
