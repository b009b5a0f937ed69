"""Which payloads a consumer of events may see."""

from attrs import frozen

from agentrt.core.fields import Checked, flag, setting


@frozen(cache_hash=True)
class PayloadCapture(Checked):
    """Which payloads events and logs may hold. By default they hold none."""

    model_io: bool = setting(flag, False)
    """Requests, replies, notes, summaries and a provider's error text."""
    tool_io: bool = setting(flag, False)
    """Tools' arguments and results, plan steps, and the data of `Custom` events."""
