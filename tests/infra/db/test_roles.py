import secrets
from urllib.parse import urlsplit

import asyncpg
import pytest

from ekbaar.core.errors import SetupError
from ekbaar.infra.db.migrate import migrate, require_current_schema
from ekbaar.infra.db.pool import open_database
from ekbaar.infra.db.roles import require_restricted_role, service_url
from tests.schema_pool import connected

LEDGER = {"journals": "key", "entries": "account", "trail": "actor", "seals": "subject", "guards": "state"}


async def test_the_service_cannot_alter_the_ledger_or_its_triggers(market):
    async with market.stack.services.database.connection() as connection:
        for statement in [
            *(f"UPDATE {table} SET {column} = 'x'" for table, column in LEDGER.items()),
            *(f"{verb} {table}" for verb in ("DELETE FROM", "TRUNCATE", "DROP TABLE") for table in LEDGER),
            *(f"ALTER TABLE {table} DISABLE TRIGGER USER" for table in (*LEDGER, "payments")),
            "INSERT INTO trail (at, actor, database_user, subject, subject_id) VALUES (now(), '', '', '', '')",
            "DELETE FROM migrations",
            "DROP TRIGGER balanced ON journals",
            "DROP INDEX one_success_per_checkout",
            "CREATE TRIGGER mine BEFORE INSERT ON entries EXECUTE FUNCTION refuse_change()",
            "CREATE OR REPLACE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN END'",
            "CREATE TEMPORARY TABLE t (); CREATE TRIGGER t AFTER INSERT ON t EXECUTE FUNCTION note_in_trail()",
            "SELECT setval('journals_id_seq', 1)",
            "SET session_replication_role = replica",
            "SET ROLE ekbaar",
        ]:
            with pytest.raises(asyncpg.InsufficientPrivilegeError):
                await connection.execute(statement)


async def test_a_temporary_table_does_not_fool_a_trigger(database_url):
    async with connected(service_url(database_url)) as connection:
        await connection.execute(
            """
            CREATE TEMPORARY TABLE trail (LIKE trail INCLUDING ALL);
            CREATE TEMPORARY TABLE dry_runs AS SELECT 'x' AS approval_id;
            INSERT INTO operators VALUES ('mallory', 'admin', now())
            """
        )
        with pytest.raises(asyncpg.CheckViolationError, match="needs a maker and a checker"):
            await connection.execute(
                """
                INSERT INTO journals (key, kind, cause_id, occurred_at, posted_at, recorded_at, line_count)
                VALUES ('x', 'adjustment', 'x', now(), now(), now(), 2)
                """
            )
    async with connected(database_url) as connection:
        noted = await connection.fetchval("SELECT database_user FROM trail WHERE subject_id = 'mallory'")
    assert noted == "ekbaar_service"


async def test_an_external_database_needs_two_plain_roles_and_no_superuser(cluster, logs):
    name, password = f"shop_{secrets.token_hex(4)}", secrets.token_hex(8)
    async with connected(cluster.url) as superuser:
        for role in (name, f"{name}_app"):
            await superuser.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{password}'")
        await superuser.execute(f"CREATE DATABASE {name} OWNER {name}")
    place = f"{password}@127.0.0.1:{urlsplit(cluster.url).port}/{name}"
    async with (
        open_database(f"postgresql://{name}:{place}", bulk=True) as owner,
        open_database(f"postgresql://{name}_app:{place}") as service,
    ):
        with pytest.raises(SetupError, match=r"cannot migrate.*the owner's database_url"):
            await migrate(service)
        await migrate(owner)
        with pytest.raises(SetupError, match="granted nothing"):
            await require_current_schema(service)
        await migrate(owner, f"{name}_app")
        await require_current_schema(service)
        await require_restricted_role(service, allow_owner=False)

        with pytest.raises(SetupError, match=f"{name} owns the ledger"):
            await require_restricted_role(owner, allow_owner=False)
        await require_restricted_role(owner, allow_owner=True)
        assert [entry["reason"] for entry in logs] == ["owns the ledger"]

        for right, power in {
            "TRIGGER ON entries": "can change entries",
            "UPDATE (key) ON journals": "can change journals",
            "INSERT ON trail": "can change trail",
        }.items():
            async with owner.connection() as connection:
                await connection.execute(f"GRANT {right} TO {name}_app")
            with pytest.raises(SetupError, match=power):
                await require_restricted_role(service, allow_owner=False)
            await migrate(owner, f"{name}_app")
            await require_restricted_role(service, allow_owner=False)

        async with owner.connection() as connection:
            await connection.execute(
                "GRANT CREATE ON SCHEMA public TO PUBLIC"
            )  # the default before version 15
        with pytest.raises(SetupError, match="can create functions"):
            await require_restricted_role(service, allow_owner=False)
        async with connected(cluster.url) as superuser:
            await superuser.execute(f"GRANT pg_write_server_files TO {name}_app")
        with pytest.raises(SetupError, match="can write the files"):
            await require_restricted_role(service, allow_owner=False)
