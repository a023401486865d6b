"""A database's URL, read as libpq reads it, and split into one for each host. No error repeats any of it."""

import re
from urllib.parse import quote, unquote

from ekbaar.core.errors import SetupError

_URL = re.compile(r"(postgres(?:ql)?://(?:[^/?#@\[\]]*@)?)([^/?#@]*)(/[^?#@]*)?(?:\?([^#]*))?")
_PLACE = re.compile(r"(\[[^\]]+\]|[^:\[\]]*)(?::(\d*))?")
# We have our own, and asyncpg would pass it to the server as a setting.
_IGNORED = "connect_timeout"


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


def _as_in_a_url(host: str) -> str:
    if host.startswith("/"):
        return quote(host, safe="")
    return f"[{host}]" if host.count(":") > 1 and not host.startswith("[") else host
