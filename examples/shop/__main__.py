"""Runs the shop against the dev stack in `EKBAAR_DATA_DIR`."""

import argparse
import asyncio
import json
import os
import sys
from pathlib import Path

import aiohttp

from .client import ApiError, Ekbaar
from .server import running_shop


async def serve(api_url: str, api_key: str, sandbox_url: str, port: int) -> None:
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=10)) as session,
        running_shop(Ekbaar(session, api_url, api_key), sandbox_url, port) as (url, _),
    ):
        print(f"The shop is at {url}. Ctrl-C stops it.", flush=True)
        await asyncio.Event().wait()


parser = argparse.ArgumentParser(prog="python -m examples.shop", description=__doc__)
parser.add_argument("--port", type=int, default=8100)
port = parser.parse_args().port
addresses = Path(os.environ.get("EKBAAR_DATA_DIR") or ".ekbaar", "dev.json")
if not addresses.exists():
    sys.exit(f"There is no {addresses}. Start a dev stack first: ./run ekbaar dev")
stack = json.loads(addresses.read_text())
try:
    asyncio.run(serve(stack["api_url"], stack["api_key"], stack["sandbox_url"], port))
except KeyboardInterrupt:
    pass
except (ApiError, aiohttp.ClientError, OSError) as error:
    sys.exit(f"The shop has stopped: {error}")
