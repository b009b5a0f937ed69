"""Strict hosts: stand-ins for the model APIs that refuse what the real ones refuse.

There is one file of rules for each dialect. They are written from the vendors' SDKs, from other libraries and from
public reports, and never from agentrt's own table of profiles. So a mistake in that table shows up as a refusal.
`serving.py` puts a strict host on a loopback port.
"""

from tests.support.strict import anthropic, chat, gemini, responses
from tests.support.strict.rules import Refusal, Request

__all__ = ["DIALECTS", "Refusal", "Request", "dialect_of", "refusal"]

DIALECTS = {"chat": chat, "responses": responses, "anthropic": anthropic, "gemini": gemini}


def dialect_of(request):
    """A host may speak several dialects. As on the real one, the path decides."""
    if request.route.endswith("/chat/completions"):
        return "chat"
    if request.route.endswith("/responses"):
        return "responses"
    if request.route.lower().endswith("generatecontent"):
        return "gemini"
    return "anthropic"


def refusal(request):
    """Why the host refuses this request, or `None` if it accepts it."""
    return DIALECTS[dialect_of(request)].RULES.first_refusal(request)
