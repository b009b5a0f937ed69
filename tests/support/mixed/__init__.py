"""Conversations that mix the features at random, for the soak and the crash tests. A seed decides everything.

`case.py` draws a conversation, `app.py` is the application that has it, and `host.py` plays its models on strict hosts.
`checks.py` has the guarantees that show only at the end.
"""

import pytest

pytest.register_assert_rewrite(*(f"{__name__}.{module}" for module in ("app", "checks", "host")))
