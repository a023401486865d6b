-- Run this once as a superuser, in Ekbaar's database, after `ekbaar migrate`. Then restart PostgreSQL.

ALTER SYSTEM SET wal_level = logical;
-- While the connector is down, its slot keeps all WAL. Past this the slot is given up, and payments go on.
-- Keep it well under the free space of the WAL's disk. It also bounds a standby's slot.
ALTER SYSTEM SET max_slot_wal_keep_size = '50GB';

-- Give it a password with \password.
CREATE ROLE ekbaar_debezium LOGIN REPLICATION;
GRANT USAGE ON SCHEMA public TO ekbaar_debezium;
GRANT SELECT ON public.events TO ekbaar_debezium;

-- A row is updated when a buyer is erased, and may be deleted when it is pruned. Neither is a new event.
-- The table is partitioned by week, and the connector must see every week's rows under the one name.
CREATE PUBLICATION ekbaar_events FOR TABLE public.events WITH (publish = 'insert', publish_via_partition_root = true);
