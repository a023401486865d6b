-- A publication follows a table by its OID, and publishes a partition under the partition's name unless it is told
-- otherwise. Either way Debezium would see no more of `events`, and report nothing. Only the publication's owner can
-- mend that, and the connector's settings change too, so the upgrade waits here. No event is written meanwhile.
DO $$
DECLARE
    publications text := (
        SELECT string_agg(DISTINCT pubname, ', ') FROM pg_publication_tables
        WHERE schemaname = current_schema() AND tablename = 'events_first'
    );
BEGIN
    IF publications IS NOT NULL THEN
        RAISE EXCEPTION 'The table events has been partitioned, and these publications would miss its new rows: %. '
            'For Debezium, run deploy/debezium/upgrade.sql as a superuser, and give Kafka Connect the settings in '
            'deploy/debezium/connector.json. Any other publication must hold events, not events_first, and set '
            'publish_via_partition_root. Then run `ekbaar migrate` again.', publications;
    END IF;
END $$;
