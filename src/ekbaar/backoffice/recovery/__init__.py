"""After a restore or a failover: finding what the aggregators remember and the database does not."""
