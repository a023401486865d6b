"""Parsing a database URL as libpq does, and splitting it into one URL for each host. No error quotes the URL."""

import os
import re
import ssl
from ipaddress import ip_address
from urllib.parse import quote, unquote, urlsplit

from ekbaar.core.errors import SetupError

_URL = re.compile(r"(postgres(?:ql)?://(?:[^/?#@\[\]]*@)?)([^/?#@]*)(/[^?#@]*)?(?:\?([^#]*))?")
_ADDRESS = re.compile(r"(\[[^\]]+\]|[^:\[\]]*)(?::(\d*))?")
# We set our own timeout, and asyncpg would pass it to the server as a setting.
_IGNORED = "connect_timeout"
_USER_CA_FILE = "~/.postgresql/root.crt"

TLS_ADVICE = (
    "A database on another machine is verified by TLS: name its authority in the URL with sslrootcert=FILE, "
    "or give sslmode=disable on a network that you trust."
)


class InvalidUrl(SetupError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"A database's URL is not a valid postgresql:// URL: {reason}.")


def url_for_each_host(url: str) -> list[str]:
    """A URL with no host is left to asyncpg, which reads PGHOST or tries the usual sockets."""
    # Given an unescaped password, asyncpg would look up part of it as a host, or quote it in an error as a port.
    malformed = InvalidUrl("check its scheme and ports, and percent-encode @ / ? # [ ] in its password")
    if not (parts := _URL.fullmatch(url)):
        raise malformed
    start, hosts, path, query = parts.groups("")
    if not all("=" in each for each in query.split("&") if each):
        raise InvalidUrl("each of its options must be name=value, and a ? in its password must be %3F")
    options = dict(each.split("=", 1) for each in query.split("&") if each)
    options.pop(_IGNORED, None)
    if "host" in options:
        hosts = ",".join(map(_as_in_a_url, unquote(options.pop("host")).split(",")))
    addresses = [_ADDRESS.fullmatch(each) for each in hosts.split(",") if each]
    ports = unquote(options.pop("port", "") if addresses else "").split(",")
    if len(ports) not in (1, len(addresses)):
        raise InvalidUrl("it must have one port, or one for each host")
    end = path + ("?" if options else "") + "&".join(map("=".join, options.items()))
    urls = []
    for number, address in enumerate(addresses):
        port = address and (ports[number % len(ports)] or address[2])
        if not address or (port and not (port.isdecimal() and int(port) < 2**16)):
            raise malformed
        urls.append(f"{start}{address[1] or 'localhost'}{f':{port}' if port else ''}{end}")
    return urls or [start + end]


def with_host(url: str, host: str, port: int) -> str:
    """The same user, database and options, at another server."""
    parts = _URL.fullmatch(url_for_each_host(url)[0])
    assert parts is not None  # It was parsed just now.
    start, _, path, query = parts.groups("")
    return f"{start}{_as_in_a_url(host)}:{port}{path}{'?' * bool(query)}{query}"


def with_tls_verification(url: str) -> str:
    """One host's URL, with `sslmode=verify-full` if the host is remote and the URL sets no `sslmode`."""
    start, _, query = url.partition("?")
    options = dict(each.split("=", 1) for each in query.split("&") if each)
    if not options.get("sslmode") and not _stays_on_this_machine(start, options):
        options["sslmode"] = "verify-full"
    # libpq accepts `sslrootcert=system`, but asyncpg takes only a file.
    named = options.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    has_none = not named and not os.path.exists(os.path.expanduser(_USER_CA_FILE))  # noqa: PTH110, PTH111
    if options.get("sslmode") == "verify-full" and (has_none or named == "system"):
        if not (file := ssl.get_default_verify_paths().cafile):
            raise SetupError(f"This system has no file of certificate authorities. {TLS_ADVICE}")
        options["sslrootcert"] = quote(file)
    return start + ("?" if options else "") + "&".join(map("=".join, options.items()))


def _stays_on_this_machine(url: str, options: dict[str, str]) -> bool:
    if address := urlsplit(url).netloc.rpartition("@")[2]:
        return _is_this_machine(unquote(address))
    if options.get("service") or os.environ.get("PGSERVICE"):
        return False  # The host is in the service file, which we do not read.
    return all(map(_is_this_machine, os.environ.get("PGHOST", "").split(",")))


def _is_this_machine(address: str) -> bool:
    """Judged by the literal host, not by DNS, whose answer can be spoofed or can change."""
    host = (parts[1].strip("[]") if (parts := _ADDRESS.fullmatch(address)) else address).lower()
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host in ("", "localhost") or host.startswith("/")


def _as_in_a_url(host: str) -> str:
    if host.startswith("/"):
        return quote(host, safe="")
    return f"[{host}]" if host.count(":") > 1 and not host.startswith("[") else host
