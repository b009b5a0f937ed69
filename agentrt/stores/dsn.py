"""Turns a PostgreSQL DSN, as hosts and other libraries write it, into what asyncpg takes.

A security option is honoured or refused, never dropped. An error names the option, and quotes no value but a file's
path, since any other might be part of a password.
"""

from __future__ import annotations

import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode

from agentrt.core.errors import ConfigError

_URL = re.compile(
    r"""postgres(?:ql)?(?:\+\w+)?://
    (?:(?P<user>[^:/?]*)(?::(?P<password>[^/?]*))?@)?
    (?P<host>[^/?]*?)(?::(?P<port>\d*))?
    (?:/(?P<dbname>[^?]*))?
    (?:\?(?P<query>.*))?""",
    re.VERBOSE,
)
_KEYWORD = re.compile(r"(\w+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?!')(?:\\.|[^\s\\])*))\s*")
_HOST = re.compile(r"/.*|(\[[^\]]+\]|[^:@\[\]]*)(:\d*)?")
_UNSENDABLE = re.compile(r"[\0\ud800-\udfff]")
_NUMBER = re.compile(r"[0-9]{1,9}")

_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")  # From the weakest to the strongest.
_TRUE = ("true", "1", "yes", "on")
_FALSE = ("false", "0", "no", "off")
_FILES = ("sslrootcert", "sslcert", "sslkey", "sslcrl")
_TLS_VERSIONS = {"ssl_min_protocol_version": "minimum_version", "ssl_max_protocol_version": "maximum_version"}
_DRIVER_SECURITY = {*_FILES, *_TLS_VERSIONS, "sslmode", "sslpassword", "sslnegotiation", "gsslib"}
# Options that asyncpg lacks, each with the values that ask for no more than it does anyway.
_LACKING = {
    "channel_binding": ("disable", "prefer"),
    "gssencmode": ("disable", "prefer"),
    "gssdelegation": ("0",),
    "sslcertmode": ("allow",),
    "sslcompression": ("0",),
    "sslsni": ("1",),
    "sslcrldir": (),
    "require_auth": (),
    "requirepeer": (),
    "load_balance_hosts": ("disable",),
    "replication": _FALSE,
}
# These tune another client's sockets or pool, or are a host's labels. The store has its own timeouts and pool.
_IGNORED = {
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout"),
    *("connection_limit", "pool_timeout", "socket_timeout", "max_idle_connection_lifetime", "max_connection_lifetime"),
    *("client_encoding", "async_fallback", "uselibpqcompat", "supa", "workaround"),
}
_VARIABLES = {
    "channel_binding": "PGCHANNELBINDING",
    "connect_timeout": "PGCONNECT_TIMEOUT",
    "gssencmode": "PGGSSENCMODE",
    "require_auth": "PGREQUIREAUTH",
    "requirepeer": "PGREQUIREPEER",
    "requiressl": "PGREQUIRESSL",
    "ssl_max_protocol_version": "PGSSLMAXPROTOCOLVERSION",
    "ssl_min_protocol_version": "PGSSLMINPROTOCOLVERSION",
    "sslcert": "PGSSLCERT",
    "sslcertmode": "PGSSLCERTMODE",
    "sslcrl": "PGSSLCRL",
    "sslcrldir": "PGSSLCRLDIR",
    "sslkey": "PGSSLKEY",
    "sslmode": "PGSSLMODE",
    "sslrootcert": "PGSSLROOTCERT",
}


class Target(NamedTuple):
    """Where and how to connect."""

    url: str
    """The DSN for asyncpg, which sends the options that it does not know to the server as settings."""
    tls: ssl.SSLContext | None
    """For `sslrootcert=system`, which asyncpg lacks. With `None`, it follows the URL."""
    timeout_s: float | None
    """The DSN's `connect_timeout`."""
    may_prepare: bool
    """False if the DSN rules out named prepared statements."""


def target_of(dsn: str) -> Target:
    """Read the DSN, libpq's environment variables and the certificate files. Raises `ConfigError` for a bad part."""
    options = _parsed(dsn.strip())
    options = _from_environment(options) | options
    options = {name: value for name, value in options.items() if name not in _IGNORED}
    _check_address(options)
    _translate_settings(options)
    _translate_tls(options)
    _refuse_unsupported(options)
    tls = _tls_context(options)
    timeout_s = _integer(options, "connect_timeout") or None
    cache_sizes = [_integer(options, name) for name in ("statement_cache_size", "prepared_statement_cache_size")]
    is_pooled = _choice(options, "pgbouncer", _TRUE + _FALSE) in _TRUE
    return Target(f"postgresql://?{urlencode(options)}", tls, timeout_s, not is_pooled and 0 not in cache_sizes)


def _parsed(dsn: str) -> dict[str, str]:
    """The options that have a value, by libpq's names."""
    if url := _URL.fullmatch(dsn):
        pairs = _url_pairs(url)
    else:
        pairs = _keyword_pairs(dsn)
    if not all(re.fullmatch(r"[\w.]+", name) for name, _ in pairs):
        raise _malformed()
    if any(_UNSENDABLE.search(value) for _, value in pairs):
        raise ConfigError("the PostgreSQL DSN has a zero byte, or text that is not valid Unicode")
    return {name.lower(): value for name, value in pairs if value}


def _url_pairs(url: re.Match[str]) -> list[tuple[str, str]]:
    parts = url.groupdict("")
    if url["user"] is None and "@" in parts["dbname"]:  # A slash in the password has ended the host early.
        raise _malformed()
    if "," in parts["host"] and parts["port"]:  # The port is the last host's alone.
        parts["host"] += ":" + parts.pop("port")
    try:
        query = parse_qsl(parts.pop("query").strip("&"), strict_parsing=True)
    except ValueError:
        raise _malformed() from None
    hosts = ",".join(value for name, value in query if name == "host")  # SQLAlchemy repeats it for each host.
    return [*((name, unquote(value)) for name, value in parts.items()), *query, ("host", hosts)]


def _keyword_pairs(dsn: str) -> list[tuple[str, str]]:
    pairs = []
    position = 0
    while position < len(dsn):
        found = _KEYWORD.match(dsn, position)
        if found is None:
            raise _malformed()
        pairs.append((found[1], re.sub(r"\\(.)", r"\1", found[2] or found[3] or "")))
        position = found.end()
    return pairs


def _from_environment(given: dict[str, str]) -> dict[str, str]:
    """The options that libpq would take from the environment for a DSN that gives these."""
    options = {name: os.environ[key] for name, key in _VARIABLES.items() if os.environ.get(key)}
    if "service" in given:  # Its file comes before the environment, and asyncpg reads both.
        return {name: value for name, value in options.items() if name not in _DRIVER_SECURITY}
    mode = given.get("sslmode") or given.get("ssl") or options.get("sslmode", "prefer")
    if mode in ("allow", "prefer") and options.get("sslrootcert") != "system":
        # A CA file that is set for the whole machine does not mean that this server has TLS.
        options.pop("sslrootcert", None)
        options.pop("sslcrl", None)
    return options


def _malformed() -> ConfigError:
    return ConfigError(
        "the PostgreSQL DSN is not valid; it looks like postgresql://user:password@host:5432/database?name=value, "
        "with any / or ? in the password percent-encoded, or like host=... dbname=... user=..."
    )


def _check_address(options: dict[str, str]) -> None:
    if "hostaddr" in options:
        if "host" in options:
            raise ConfigError("the PostgreSQL DSN has both host and hostaddr, which asyncpg cannot do; keep one")
        options["host"] = options.pop("hostaddr")
    if "host" in options:
        # asyncpg wants an IPv6 address in brackets, and the keyword form has none.
        hosts = [re.sub(r"^([\da-fA-F]*:[\da-fA-F]*:[\w:.%]*)$", r"[\1]", host) for host in options["host"].split(",")]
        if not all(host and _HOST.fullmatch(host) for host in hosts):
            raise ConfigError(
                "the PostgreSQL DSN's host or port is not valid; any / or ? in a password must be percent-encoded"
            )
        options["host"] = ",".join(hosts)
    if "port" in options:
        if not all(_NUMBER.fullmatch(port) and 0 < int(port) < 65536 for port in options["port"].split(",")):
            raise ConfigError("the PostgreSQL DSN's port must be a number from 1 to 65535")


def _translate_settings(options: dict[str, str]) -> None:
    if name := options.pop("fallback_application_name", None):
        options.setdefault("application_name", name)
    # Prisma writes `schema=public` by default, and PgBouncer refuses a `search_path`.
    schema = options.pop("schema", "public")
    if schema != "public":
        options["search_path"] = '"' + schema.replace('"', '""') + '"'


def _translate_tls(options: dict[str, str]) -> None:
    """Turn other clients' spellings into `sslmode`. If several are given, the strongest holds."""
    if options.get("sslmode") == "no-verify":
        options["sslmode"] = "require"
    modes = [_choice(options, "sslmode", _MODES)]
    switch = _choice(options, "ssl", _MODES + _TRUE + _FALSE)
    is_strict = _choice(options, "sslaccept", ("strict", "accept_invalid_certs")) == "strict"
    if is_strict or (switch in _TRUE and modes[0] not in ("require", "verify-ca")):
        modes.append("verify-full")
        options.setdefault("sslrootcert", "system")
    modes.append("disable" if switch in _FALSE else switch)
    if _choice(options, "requiressl", ("0", "1")) == "1":
        modes.append("require")
    mode = next((mode for mode in reversed(_MODES) if mode in modes), None)
    roots = options.get("sslrootcert")
    if roots == "system" and mode == "disable":
        raise ConfigError(
            "sslmode=disable would not use sslrootcert=system; write sslmode=verify-full, or leave one out"
        )
    if roots == "system":
        mode = "verify-full"  # Anyone can get a public certificate, so its name must be checked.
    elif roots and mode is None:
        mode = "require"
    elif roots and mode in ("allow", "prefer"):
        raise ConfigError(f"sslmode={mode} would not check the server against sslrootcert; write sslmode=verify-full")
    if mode is not None:
        options["sslmode"] = mode


def _refuse_unsupported(options: dict[str, str]) -> None:
    for name in list(options):
        if name in _LACKING and options[name] in _LACKING[name]:
            del options[name]
        elif name == "channel_binding":
            raise ConfigError(
                "channel_binding=require, in the PostgreSQL DSN or PGCHANNELBINDING, cannot be honoured: asyncpg has "
                "no channel binding. To authenticate the server by its certificate instead, remove it and write "
                "sslmode=verify-full&sslrootcert=system, or give sslrootcert your host's CA file"
            )
        elif name in _LACKING or (name.startswith(("ssl", "tls", "gss")) and name not in _DRIVER_SECURITY):
            variable = f" (or {_VARIABLES[name]})" if name in _VARIABLES else ""
            raise ConfigError(f"the PostgreSQL DSN's {name}{variable} cannot be honoured: asyncpg has no such option")


def _tls_context(options: dict[str, str]) -> ssl.SSLContext | None:
    """Load each file, so that an error can name it. Gives the context only if asyncpg cannot build its own."""
    mode = options.get("sslmode")
    roots = options.get("sslrootcert")
    if mode == "disable":
        return None
    needs_roots = mode in ("verify-ca", "verify-full") or "sslcrl" in options
    if needs_roots and not roots and "service" not in options and not os.path.exists(_default_file("root.crt")):
        raise ConfigError(
            "checking the PostgreSQL server's certificate needs sslrootcert, since there is no ~/.postgresql/root.crt: "
            "write sslrootcert=system for a public CA, or give the path of your host's CA file"
        )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["postgresql"])
    for name in _FILES:
        if name in options and options[name] != "system":
            options[name] = os.path.expanduser(options[name])
            with _loading(name, options[name]):
                Path(options[name]).open("rb").close()
                if name in ("sslrootcert", "sslcrl"):
                    context.load_verify_locations(options[name])
    if "sslcrl" in options:
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    _load_client_certificate(context, options)
    for name, attribute in _TLS_VERSIONS.items():
        if name in options:
            if options[name] not in ("TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"):
                raise ConfigError(f"the PostgreSQL DSN's {name} must be a version such as TLSv1.3")
            if roots == "system":
                setattr(context, attribute, ssl.TLSVersion[options[name].replace(".", "_")])
    if roots != "system":
        return None
    context.load_default_certs()
    return context


def _load_client_certificate(context: ssl.SSLContext, options: dict[str, str]) -> None:
    certificate = options.get("sslcert", _default_file("postgresql.crt"))
    key = options.get("sslkey", _default_file("postgresql.key"))
    if os.path.exists(certificate):
        with _loading("sslcert, with its sslkey and sslpassword,", certificate):
            context.load_cert_chain(
                certificate, key if os.path.exists(key) else None, lambda: options.get("sslpassword", "")
            )


def _default_file(name: str) -> str:
    return os.path.expanduser(f"~/.postgresql/{name}")


@contextmanager
def _loading(name: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"PostgreSQL's {name} cannot be loaded from {path}: {error.strerror}") from None


def _choice(options: dict[str, str], name: str, allowed: tuple[str, ...]) -> str | None:
    """Remove the option, and give its value."""
    if name not in options:
        return None
    value = options.pop(name).lower()
    if value not in allowed:
        raise ConfigError(f"the PostgreSQL DSN's {name} must be one of {', '.join(allowed)}")
    return value


def _integer(options: dict[str, str], name: str) -> int | None:
    """Remove the option, and give its value."""
    if name not in options:
        return None
    value = options.pop(name)
    if not _NUMBER.fullmatch(value):
        raise ConfigError(f"the PostgreSQL DSN's {name} must be a whole number, 0 or more, of up to nine digits")
    return int(value)
