"""The connection that reads old entries for code that cannot await is as secure as the store's own."""

import pytest

from agentrt import StoreError
from agentrt.stores import PostgresStore
from tests.stores.test_dsn import clean_environment, secure  # noqa: F401
from tests.stores.test_long import long_conversation

pytestmark = pytest.mark.real_time


async def test_old_entries_are_read_with_the_tls_and_the_schema_of_the_dsn(secure, monkeypatch):  # noqa: F811
    async with PostgresStore(f"{secure.url}?sslmode=verify-full&sslrootcert=system&schema=Mine") as store:
        whole = await long_conversation(store)
        trusting, wary = [await store.conversation("long")._current() for _ in range(2)]
        assert trusting[0] == whole[0]
        monkeypatch.setenv("SSL_CERT_FILE", str(secure.folder / "other.pem"))
        with pytest.raises(StoreError, match="SSLCertVerificationError"):
            wary[0]
