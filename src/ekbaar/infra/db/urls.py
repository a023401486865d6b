"""A database's URL, read as libpq reads it, and split into one for each host. No error repeats any of it."""

import os
import re
import ssl
from ipaddress import ip_address
from urllib.parse import quote, unquote, urlsplit

from ekbaar.core.errors import SetupError

_URL = re.compile(r"(postgres(?:ql)?://(?:[^/?#@\[\]]*@)?)([^/?#@]*)(/[^?#@]*)?(?:\?([^#]*))?")
_PLACE = re.compile(r"(\[[^\]]+\]|[^:\[\]]*)(?::(\d*))?")
# We have our own, and asyncpg would pass it to the server as a setting.
_IGNORED = "connect_timeout"
_USERS_AUTHORITIES = "~/.postgresql/root.crt"

TLS_ADVICE = (
    "A database on another machine is verified by TLS: name its authority in the URL with sslrootcert=FILE, "
    "or give sslmode=disable on a network that you trust."
)


class InvalidUrl(SetupError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"A database's URL is not a valid postgresql:// URL: {reason}.")


def url_for_each_host(url: str) -> list[str]:
    """One that names no host is left to asyncpg, which reads PGHOST or tries the usual sockets."""
    # Given such a password as it is, asyncpg would look up a part of it as a host, or quote it as a port.
    unreadable = InvalidUrl("check its scheme and ports, and percent-encode @ / ? # [ ] in its password")
    if not (parts := _URL.fullmatch(url)):
        raise unreadable
    start, hosts, path, query = parts.groups("")
    if not all("=" in each for each in query.split("&") if each):
        raise InvalidUrl("each of its options must be name=value, and a ? in its password must be %3F")
    options = dict(each.split("=", 1) for each in query.split("&") if each)
    options.pop(_IGNORED, None)
    if "host" in options:
        hosts = ",".join(map(_as_in_a_url, unquote(options.pop("host")).split(",")))
    places = [_PLACE.fullmatch(each) for each in hosts.split(",") if each]
    ports = unquote(options.pop("port", "") if places else "").split(",")
    if len(ports) not in (1, len(places)):
        raise InvalidUrl("it must have one port, or one for each host")
    end = path + ("?" if options else "") + "&".join(map("=".join, options.items()))
    urls = []
    for number, place in enumerate(places):
        port = place and (ports[number % len(ports)] or place[2])
        if not place or (port and not (port.isdecimal() and int(port) < 2**16)):
            raise unreadable
        urls.append(f"{start}{place[1] or 'localhost'}{f':{port}' if port else ''}{end}")
    return urls or [start + end]


def verified(url: str) -> str:
    """One host's URL, made to check the certificate of a server on another machine, unless it has an `sslmode`."""
    start, _, query = url.partition("?")
    options = dict(each.split("=", 1) for each in query.split("&") if each)
    if not options.get("sslmode") and not _stays_on_this_machine(start, options):
        options["sslmode"] = "verify-full"
    # libpq has a name for the system's authorities, and asyncpg takes only a file.
    named = options.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    has_none = not named and not os.path.exists(os.path.expanduser(_USERS_AUTHORITIES))  # noqa: PTH110, PTH111
    if options.get("sslmode") == "verify-full" and (has_none or named == "system"):
        if not (file := ssl.get_default_verify_paths().cafile):
            raise SetupError(f"This system has no file of certificate authorities. {TLS_ADVICE}")
        options["sslrootcert"] = quote(file)
    return start + ("?" if options else "") + "&".join(map("=".join, options.items()))


def _stays_on_this_machine(url: str, options: dict[str, str]) -> bool:
    if place := urlsplit(url).netloc.rpartition("@")[2]:
        return _is_this_machine(unquote(place))
    if options.get("service") or os.environ.get("PGSERVICE"):
        return False  # A file that we do not read names the host.
    return all(map(_is_this_machine, os.environ.get("PGHOST", "").split(",")))


def _is_this_machine(place: str) -> bool:
    """By how it is written. What a name resolves to is another's word, and can change."""
    host = (parts[1].strip("[]") if (parts := _PLACE.fullmatch(place)) else place).lower()
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host in ("", "localhost") or host.startswith("/")


def _as_in_a_url(host: str) -> str:
    if host.startswith("/"):
        return quote(host, safe="")
    return f"[{host}]" if host.count(":") > 1 and not host.startswith("[") else host
