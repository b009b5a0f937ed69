"""DSNs as hosts and other libraries write them, against a real server with TLS and passwords."""

import os
import shutil
import socket
import traceback
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme

from agentrt import ConfigError, StoreError
from agentrt.stores import PostgresStore
from tests.support.databases import USER, free_port, postgres_server

pytestmark = pytest.mark.real_time

SESSION = """SELECT ssl, version, current_user, current_setting('application_name'), current_setting('search_path')
    FROM pg_stat_ssl WHERE pid = pg_backend_pid()"""
ACCESS = """local all all trust
hostssl all holder 127.0.0.1/32 cert
host all all 127.0.0.1/32 scram-sha-256
"""
SETUP = """CREATE ROLE app SUPERUSER LOGIN PASSWORD 'SECRET'; CREATE ROLE holder SUPERUSER LOGIN;
    CREATE ROLE "odd@host" SUPERUSER LOGIN PASSWORD 'SECRET @/?#''+'; CREATE SCHEMA "Mine" """


@pytest.fixture(scope="module")
def secure():
    """A server whose certificate names 127.0.0.1, and not localhost."""
    with postgres_server() as server:
        folder = Path(server.folder)
        server.call("psql", "-h", folder, "-U", "agentrt", "-c", SETUP, "postgres")
        server.control("stop")
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        trustme.CA().cert_pem.write_to_path(folder / "other.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        client = authority.issue_cert("holder", common_name="holder")
        client.cert_chain_pems[0].write_to_path(folder / "client.pem")
        client.private_key_pem.write_to_path(folder / "client.key")
        (folder / "server.pem").chmod(0o600)
        if USER:
            shutil.chown(folder / "server.pem", USER)
        (folder / "data/pg_hba.conf").write_text(ACCESS)
        port = free_port()
        server.options = (
            f"-p {port} -c listen_addresses=127.0.0.1 -c ssl=on -c ssl_ca_file={folder}/ca.pem "
            f"-c ssl_cert_file={folder}/server.pem -c ssl_key_file={folder}/server.pem"
        )
        server.control("start")
        at = f"127.0.0.1:{port}/postgres"
        yield SimpleNamespace(folder=folder, port=port, at=at, url=f"postgresql://app:SECRET@{at}")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path, secure):
    """The system trusts the server's CA, and libpq's variables and files are not this machine's."""
    for name in list(os.environ):
        if name.startswith("PG"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SSL_CERT_FILE", str(secure.folder / "ca.pem"))


async def session(secure, dsn):
    async with PostgresStore(dsn.format(**vars(secure))) as store:
        await store.conversation().append("Hi")
        [row] = await store._database.read(SESSION, {})
        assert await store._database.urgent.read(SESSION, {}) == [row]
    return SimpleNamespace(**dict(zip(["tls", "version", "user", "application", "path"], row, strict=True)))


async def refusal(secure, dsn, kind):
    with pytest.raises(kind) as caught:
        await session(secure, dsn)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value, limit=0))
    return str(caught.value)


@pytest.mark.parametrize(
    "dsn",
    [
        "postgres://app:SECRET@{at}",
        "postgresql+asyncpg://app:SECRET@{at}?ssl=require&prepared_statement_cache_size=0",
        "postgresql+psycopg://app:SECRET@{at}?sslmode=require&connect_timeout=10&client_encoding=utf8",
        "postgresql+psycopg2://app:SECRET@/postgres?host=127.0.0.1:{port}&host=127.0.0.1:{port}",
        "postgresql://app:SECRET@127.0.0.1:{port},127.0.0.1:{port}/postgres?target_session_attrs=read-write",
        "postgresql://odd%40host:SECRET%20%40%2F%3F%23'+@{at}",
        "postgresql://127.0.0.1:{port}?user=app&password=SECRET&dbname=postgres",
        "{url}?sslmode=require&channel_binding=prefer&gssencmode=disable&sslsni=1",
        "{url}?sslmode=verify-full&sslrootcert=system",
        "{url}?sslmode=verify-full&sslrootcert={folder}/ca.pem",
        "postgresql://app:SECRET@localhost:{port}/postgres?sslmode=verify-ca&sslrootcert={folder}/ca.pem",
        "{url}?ssl=true",
        "{url}?sslmode=no-verify",
        "{url}?pgbouncer=true&connection_limit=1&pool_timeout=20&schema=public&sslaccept=strict",
        "{url}?sslmode=require&supa=base-pooler.x",
        "{url}?keepalives=1&keepalives_idle=30&keepalives_interval=10&keepalives_count=5&tcp_user_timeout=9",
        "host=127.0.0.1 port={port} dbname=postgres user=app password=SECRET sslmode=require\n",
        r"hostaddr = 127.0.0.1 port={port} dbname='postgres' user=odd@host password='SECRET @/?#\'+'",
    ],
)
async def test_a_dsn_connects_with_tls(secure, dsn):
    assert (await session(secure, dsn)).tls


async def test_options_reach_the_server(secure):
    found = await session(secure, "{url}?application_name=shop&schema=Mine&sslmode=disable")
    assert (found.application, found.path, found.tls) == ("shop", '"Mine"', False)
    found = await session(secure, "{url}?options=-c%20search_path%3Dpublic&fallback_application_name=till")
    assert (found.application, found.path) == ("till", "public")


@pytest.mark.parametrize("roots", ["system", "{folder}/ca.pem"])
async def test_a_client_certificate_and_a_version_limit_are_used(secure, roots):
    files = f"sslrootcert={roots}&sslcert={{folder}}/client.pem&sslkey={{folder}}/client.key"
    found = await session(secure, "postgresql://holder@{at}?ssl_max_protocol_version=TLSv1.2&" + files)
    assert (found.user, found.version) == ("holder", "TLSv1.2")


@pytest.mark.parametrize(
    "query", ["sslrootcert=system", "sslmode=require&sslrootcert=system", "ssl=true", "sslaccept=strict"]
)
async def test_the_system_roots_check_the_name_and_the_issuer(secure, monkeypatch, query):
    misnamed = "postgresql://app:SECRET@localhost:{port}/postgres?" + query
    assert "Hostname mismatch" in await refusal(secure, misnamed, StoreError)
    monkeypatch.setenv("SSL_CERT_FILE", str(secure.folder / "other.pem"))
    assert "certificate verify failed" in await refusal(secure, "{url}?" + query, StoreError)


@pytest.mark.parametrize("mode", ["", "sslmode=require&", "sslmode=verify-ca&", "sslmode=verify-full&"])
async def test_a_ca_file_is_always_checked(secure, mode):
    message = await refusal(secure, "{url}?" + mode + "sslrootcert={folder}/other.pem", StoreError)
    assert "certificate verify failed" in message


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("sslmode=require&channel_binding=require", "channel_binding.*sslmode=verify-full&sslrootcert=system"),
        ("gssencmode=require", "gssencmode"),
        ("require_auth=scram-sha-256", "require_auth"),
        ("sslcrldir=/crls", "sslcrldir"),
        ("sslmod=require", "sslmod "),
        ("sslmode=on", "sslmode must be one of"),
        ("sslmode=prefer&sslrootcert={folder}/ca.pem", "sslmode=prefer would not check"),
        ("sslmode=verify-full", "needs sslrootcert"),
        ("sslmode=verify-full&sslrootcert={folder}/none.pem", "sslrootcert .*none.pem: No such file"),
        ("sslrootcert={folder}/client.key", "sslrootcert cannot be loaded"),
        ("sslcert={folder}/none.pem", "sslcert .*none.pem: No such file"),
        ("sslcert={folder}/client.pem&sslkey={folder}/none.key", "sslkey .*none.key: No such file"),
        ("sslcert={folder}/other.pem&sslkey={folder}/client.key", "sslcert, with its sslkey"),
        ("ssl_min_protocol_version=2", "ssl_min_protocol_version"),
        ("connect_timeout=soon", "connect_timeout"),
        ("target_session_attrs=best", "target_session_attrs"),
        ("port=99999", "port"),
    ],
)
async def test_an_option_that_cannot_be_honoured_is_named(secure, query, named):
    with pytest.raises(ConfigError, match=named) as caught:
        await session(secure, "{url}?" + query)
    assert "SECRET" not in str(caught.value)
    assert "not valid" not in str(caught.value)


async def test_the_server_names_an_option_that_nobody_knows(secure):
    assert "colour" in await refusal(secure, "{url}?colour=blue", StoreError)


async def test_the_environment_is_held_to_the_same_rules(secure, monkeypatch):
    monkeypatch.setenv("PGSSLROOTCERT", str(secure.folder / "other.pem"))
    await session(secure, "{url}")
    assert "certificate verify failed" in await refusal(secure, "{url}?sslmode=require", StoreError)
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    assert "PGCHANNELBINDING" in await refusal(secure, "{url}", ConfigError)


@pytest.mark.parametrize(
    "dsn",
    [
        "postgresql://app:SECRET/x@{at}",
        "postgresql://app:1/SECRET@{at}",
        "postgresql://app:SECRET?x@{at}",
        "postgresql://app:SECRET?x=y@{at}",
        "postgresql://app:SECRET",
        "jdbc:postgresql://{at}?password=SECRET",
        "host=127.0.0.1 password=my SECRET",
        "host=127.0.0.1 password='SECRET",
    ],
)
async def test_a_malformed_dsn_is_refused_without_its_password(secure, dsn):
    assert "not valid" in await refusal(secure, dsn, ConfigError)


async def test_connect_timeout_bounds_the_wait_for_a_silent_server(secure):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        dsn = f"postgresql://app:SECRET@127.0.0.1:{silent.getsockname()[1]}/db?connect_timeout=1"
        with pytest.raises(StoreError, match="connect_timeout"):
            await PostgresStore(dsn, reconnect_s=3600).__aenter__()
