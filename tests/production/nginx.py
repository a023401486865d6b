"""The shipped nginx configuration, running. Only its ports and paths are changed."""

import json
import os
import shutil
import ssl
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.free_ports import free_port
from tests.processes.installation import wait_for

SHIPPED = Path(__file__).parents[2] / "deploy" / "nginx"
NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin") or "nginx"
_SELF_SIGN = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=127.0.0.1"
    " -addext subjectAltName=IP:127.0.0.1 -keyout privkey.pem -out fullchain.pem"
)


@dataclass
class Nginx:
    folder: Path
    port: int

    @property
    def url(self):
        return f"https://127.0.0.1:{self.port}"

    @property
    def trust(self):
        """For a client's `ssl`."""
        return ssl.create_default_context(cafile=self.folder / "fullchain.pem")

    def requests(self):
        """The access log, which is written once a second."""
        return [json.loads(line) for line in (self.folder / "access.log").read_text().split("\n")[:-1]]

    def logs(self):
        return "".join(log.read_text() for log in self.folder.glob("*.log"))


@contextmanager
def running_nginx(first_port, second_port, *, port=None):
    """In front of two servers on loopback."""
    with TemporaryDirectory() as name:
        proxy = Nginx(Path(name), port or free_port())
        proxy.folder.chmod(0o711)  # Started by root, its workers run as another user.
        subprocess.run(_SELF_SIGN.split(), cwd=name, check=True, capture_output=True)
        temporary = [
            f"{kind}_temp_path {name}/{kind};"
            for kind in ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")
        ]
        _copy(
            "nginx.conf",
            proxy.folder,
            {
                "listen 443": f"listen 127.0.0.1:{proxy.port}",
                "/etc/ekbaar/tls/": f"{name}/",
                "/var/log/nginx/": f"{name}/",
                "/run/": f"{name}/",
                "\nhttp {": "\nhttp {" + " ".join(temporary),
            },
        )
        _copy("upstreams.conf", proxy.folder, {":8001 ": f":{first_port} ", ":8002 ": f":{second_port} "})
        command = [NGINX, "-e", "stderr", "-c", f"{name}/nginx.conf", "-g", "daemon off;"]
        with subprocess.Popen(command) as process:
            try:
                wait_for(lambda: process.poll() is not None or (proxy.folder / "nginx.pid").exists())
                assert process.poll() is None, proxy.logs()
                yield proxy
            finally:
                process.terminate()


def _copy(name, folder, changes):
    text = (SHIPPED / name).read_text()
    for shipped, ours in changes.items():
        assert shipped in text
        text = text.replace(shipped, ours)
    (folder / name).write_text(text)
