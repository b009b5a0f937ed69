"""The strict hosts against recorded traffic, which is not ours to ship. These tests skip where it is absent."""

import json
from datetime import date
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support import strict

WIRE = Path(__file__).parents[3] / "shared/wire"
RECORDED_BY = date(2026, 8, 31)
BASES = {"azure": "/openai/v1", "groq": "/openai/v1", "openrouter": "/api/v1", "google": "/v1beta/openai"}

pytestmark = pytest.mark.skipif(not WIRE.exists(), reason="the recorded traffic is not beside the checkout")


def records():
    for file in sorted(WIRE.glob("*.jsonl")):
        for line in file.read_bytes().splitlines():
            record = {"dialect": file.stem, "status": 200, **json.loads(line)}
            if record["request"] is not None:
                yield record


def path_of(record):
    """Few records keep their URL. The others get the usual one for their host."""
    host = record["host"]
    model = record["model"]
    if "url" in record:
        return urlsplit(record["url"])._replace(scheme="", netloc="").geturl()
    if record["dialect"] == "openai-chat":
        return BASES.get(host, "/v1") + "/chat/completions"
    if record["dialect"] == "openai-responses" and model.startswith("openai.gpt-5"):
        return "/openai/v1/responses"
    if record["dialect"] == "openai-responses":
        return BASES.get(host, "/v1") + "/responses"
    if host == "anthropic":
        return "/v1/messages?beta=true"
    if host == "bedrock":
        return f"/model/{model}/invoke"
    if host == "vertex":
        return f"/v1/projects/p/locations/global/publishers/google/models/{model}:generateContent"
    return f"/v1beta/models/{model}:generateContent"


def request_of(record):
    body = json.loads(json.dumps(record["request"]).replace("ELIDED", "AAAA"))  # Media must be valid base64.
    if "request_cut" in record.get("tags", ()):  # It has lost its history, and only that.
        history = {"gemini": "contents", "openai-responses": "input"}.get(record["dialect"], "messages")
        body[history] = []
    headers = {"anthropic-version": "2023-06-01"}  # The recorder kept no headers.
    return strict.Request(record["host"], record["model"] or "", path_of(record), headers, body, RECORDED_BY)


def test_every_request_that_a_real_host_accepted_is_accepted():
    accepted = [record for record in records() if record["status"] == 200]
    refusals = {record["id"]: strict.refusal(request_of(record)) for record in accepted}
    assert len(accepted) > 400
    assert {name: refusal for name, refusal in refusals.items() if refusal is not None} == {}


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("openai-responses-deepseek-28957d83", "deepseek_calls_stand_together"),
        ("openai-responses-openai-6a174976", "json_mode_needs_the_word"),
    ],
)
def test_a_request_that_a_real_host_refused_is_refused_in_its_words(name, rule):
    record = next(record for record in records() if record["id"] == name)
    refusal = strict.refusal(request_of(record))
    assert refusal.rule == rule
    assert refusal.status == record["status"]
    assert refusal.message == json.loads(record["body"])["error"]["message"]
