"""Async tests run on a virtual clock. Any test fails if it leaves a task or a socket behind."""

import asyncio
import gc
import inspect
import os
import signal
import stat

import pytest
import structlog
from hypothesis import settings

from agentrt._util import blocking
from tests.support.clock import VirtualLoop

pytest_plugins = ["pytester"]
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")
# A background job ignores SIGINT, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def open_sockets():
    def is_socket(descriptor):
        try:
            return stat.S_ISSOCK(os.fstat(descriptor).st_mode)
        except OSError:  # The listing's own descriptor.
            return False

    return sum(is_socket(int(name)) for name in os.listdir("/dev/fd"))


async def checked(test):
    await test
    for _ in range(3):
        await asyncio.sleep(0)
    left = asyncio.all_tasks() - {asyncio.current_task()}
    assert not left, f"the test left tasks behind: {left}"


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test, sockets, complaints = pyfuncitem.obj, open_sockets(), []
    arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
    if inspect.iscoroutinefunction(test):
        with asyncio.Runner(loop_factory=None if pyfuncitem.get_closest_marker("real_time") else VirtualLoop) as runner:
            runner.get_loop().set_exception_handler(lambda _, context: complaints.append(context))
            runner.run(checked(test(**arguments)))
    else:
        test(**arguments)
    blocking.close()  # The loop that `run_sync` keeps has sockets of its own.
    assert open_sockets() <= sockets, "the test left a socket behind"
    gc.collect(1)
    assert not complaints
    return True


@pytest.fixture(autouse=True)
def no_keys_or_proxies(monkeypatch, request):
    if "llama" not in request.fixturenames:
        for name in list(os.environ):
            if name.lower().endswith(("_proxy", "_api_key", "_base_url", "_endpoint", "_token", "_host")):
                monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def structlog_is_not_configured():
    """`capture_logs` leaves it configured, and agentrt's logs would then pass `caplog` by."""
    yield
    structlog.reset_defaults()


@pytest.fixture(autouse=True)
def nothing_learned(monkeypatch):
    """Two tests' servers may get the same port, and what was learned of one must not hold for the other."""
    monkeypatch.setattr("agentrt.providers.adaptations._learned", {})


@pytest.fixture(autouse=True)
def no_cloud_accounts(monkeypatch):
    """botocore and google-auth find no credential of this machine's, and ask no metadata server for one."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "GCLOUD_", "CLOUD_ML_", "ANTHROPIC_VERTEX_")):
            monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "CLOUDSDK_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")


@pytest.fixture(scope="session")
def llama():
    import local_model

    try:
        with local_model.serve() as server:
            yield server
    except local_model.Unavailable as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def postgres():
    from tests.support.databases import postgres_server

    with postgres_server() as server:
        yield server


@pytest.fixture
def pooled(postgres):
    """A function that turns a DSN of `postgres` into one through PgBouncer."""
    from tests.support.databases import pgbouncer_for

    with pgbouncer_for(postgres) as through_pgbouncer:
        yield through_pgbouncer


@pytest.fixture(params=["sqlite", "postgres"])
def address(request, tmp_path):
    """Where a new, empty store is."""
    return (
        str(tmp_path / "store.db") if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    )
