"""PgBouncer, from the file that we ship, with only its addresses and paths changed."""

import socket
from contextlib import suppress
from pathlib import Path

from ekbaar.core.settings import SERVICE_ROLE
from ekbaar.infra.db.roles import service_password
from tests.clusters import HOST, PASSWORD, url_of
from tests.free_ports import free_port
from tests.processes.installation import wait_for

DEPLOY = Path(__file__).parents[2] / "deploy"


class PgBouncer:
    def __init__(self, clusters, server):
        self.port = free_port()
        self.url = url_of(self)
        name = f"pgbouncer-{self.port}"
        users, settings = clusters.folder / f"{name}.txt", clusters.folder / f"{name}.ini"
        users.write_text(f'"ekbaar" "{PASSWORD}"\n"{SERVICE_ROLE}" "{service_password(PASSWORD)}"\n')
        text = (DEPLOY / "pgbouncer/pgbouncer.ini").read_text()
        ours = {"10.0.0.11": HOST, "port=5432": f"port={server.port}", "= 6432": f"= {self.port}"}
        for shipped, value in (ours | {"/etc/pgbouncer/userlist.txt": str(users)}).items():
            assert shipped in text
            text = text.replace(shipped, value)
        settings.write_text(text)
        self.process = clusters.start(name, "pgbouncer", settings)

        def is_listening():
            assert self.process.poll() is None, clusters.log(name)
            with suppress(OSError), socket.create_connection((HOST, self.port)):
                return True

        wait_for(is_listening)
