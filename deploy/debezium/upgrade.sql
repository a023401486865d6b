-- Run this as a superuser, in Ekbaar's database, if `ekbaar migrate` stops and names it.
-- The replication slot is left alone, so the connector goes on from where it was.

GRANT SELECT ON public.events TO ekbaar_debezium;
ALTER PUBLICATION ekbaar_events SET (publish_via_partition_root = true);
ALTER PUBLICATION ekbaar_events SET TABLE public.events;
