"""PostgreSQL: the pool, batching, migrations and the embedded server."""
