import asyncio
import json

import pytest
from pydantic import SecretStr

from ekbaar.app.services import open_services
from ekbaar.core.errors import SetupError
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.core.vault import Vault, new_encryption_key
from ekbaar.infra.db.key_checks import require_keys
from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import open_database
from ekbaar.infra.db.reencryption import reencrypt_secrets
from ekbaar.infra.db.roles import service_url
from tests.infra.db.test_format_1 import DATA, KEYS, every_row, old_url  # noqa: F401
from tests.processes.installation import Installation

OLD, NEW = new_encryption_key(), new_encryption_key()
MISSING_KEY_ERROR = "encrypted with a key that is not in encryption_keys"


async def starts(url, *keys):
    try:
        async with open_services(url, Runtime(), Settings(encryption_keys=keys)):
            return True
    except SetupError as error:
        if MISSING_KEY_ERROR not in str(error):
            raise
        return False


async def test_of_two_first_processes_with_different_keys_only_one_starts(database_url):
    assert sorted(await asyncio.gather(starts(database_url, OLD), starts(database_url, NEW))) == [False, True]


async def test_each_step_of_a_rotation_starts_and_a_skipped_one_does_not(database, database_url):
    assert await starts(database_url, OLD)
    assert await starts(database_url, OLD, NEW)
    assert await starts(database_url, OLD)  # Nothing is under the new key yet.
    assert await starts(database_url, NEW, OLD)
    assert await starts(database_url, OLD, NEW)  # a process that still has the keys in the old order
    assert not await starts(database_url, OLD)
    assert not await starts(database_url, NEW)
    async with database.transaction() as connection:
        await reencrypt_secrets(connection, Vault([SecretStr(NEW), SecretStr(OLD)]))
    assert await starts(database_url, NEW)
    assert not await starts(database_url, OLD)


async def test_bulk_data_and_hashes_outlive_rotations_and_new_data_is_closed_to_an_old_key(database):
    async def opened(*keys):
        vault = Vault([SecretStr(key) for key in keys])
        await require_keys(database, vault)
        return vault

    first, newest = await opened(OLD), new_encryption_key()
    stored = [first.encrypt_bulk(b"9845067123", "row_0")]
    for new, old in (NEW, OLD), (newest, NEW):
        knows_new_key, vault = await opened(old, new), await opened(new, old)
        stored.append(vault.encrypt_bulk(b"9845067123", "row_0"))
        assert knows_new_key.decrypt_bulk(stored[-1], "row_0") == b"9845067123"
        for _ in range(2):
            async with database.transaction() as connection:
                await reencrypt_secrets(connection, vault)

    last = await opened(newest)
    assert [last.decrypt_bulk(each, "row_0") for each in stored] == [b"9845067123"] * 3
    assert last.hash(b"9845067123") == first.hash(b"9845067123")
    assert await database.fetchval("SELECT count(*) FROM retired_data_keys") == 2
    for vault, ciphertext, row_id in [
        (first, stored[1], "row_0"),
        (last, stored[2], "row_1"),
        (last, stored[2][:-1], "row_0"),
    ]:
        with pytest.raises(SetupError, match="was altered, or"):
            vault.decrypt_bulk(ciphertext, row_id)


async def test_with_another_key_no_command_starts_on_the_released_data_or_changes_it(old_url, tmp_path):  # noqa: F811
    async with open_database(old_url, bulk=True) as database:
        await migrate(database, keys=KEYS)
    _, before = await every_row(old_url)
    with Installation(tmp_path) as installation:
        installation.environment |= {
            "EKBAAR_DATABASE_URL": service_url(old_url),
            "EKBAAR_ENCRYPTION_KEYS": json.dumps([NEW]),
            "EKBAAR_HOME_STATE": "29",
            "EKBAAR_PUBLIC_URL": "https://pay.shop.test",
            "EKBAAR_PROVIDERS": json.dumps(
                {
                    "razorpay": {
                        "key_id": "a",
                        "key_secret": OLD,
                        "webhook_secrets": [OLD],
                        "base_url": "http://127.0.0.1:1",
                    }
                }
            ),
        }
        for command in ("serve --port 0", "worker", "operators add asha --role admin", "reencrypt"):
            result = await asyncio.wait_for(asyncio.to_thread(installation.run, *command.split()), 30)
            assert result.returncode == 1, command
            assert MISSING_KEY_ERROR in " ".join(result.stderr.split()), result.stderr
    _, after = await every_row(old_url)
    changed = {table for table in before if after[table] != before[table]}
    assert changed <= {"commit_markers"}
    assert await starts(old_url, json.loads((DATA / "dev-state.json").read_text())["encryption_key"])
    assert not await starts(old_url, NEW)
