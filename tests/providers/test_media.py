import base64
import random
import re
import zlib

import pytest

from agentrt import PDF, Agent, Answer, ContextOverflow, Conversation, Image, Prices, tool
from agentrt.providers import Gemini, OpenAIChat
from agentrt.testing import ScriptedModel, call
from tests.support.dialects import PNG, reply
from tests.support.server import Server

PAGE = b"<< /Type /Page /Parent 2 0 R >>\n"


def packed(objects):
    return b"<</Type/ObjStm/Filter/FlateDecode>>\nstream\r\n" + zlib.compress(objects) + b"\nendstream\n"


@pytest.mark.parametrize("dialect", [OpenAIChat, Gemini])
async def test_an_attachment_that_follows_the_results_is_labelled_as_its_place_is(dialect):
    async def shots(name: str) -> list:
        return [f"{name} before", Image(PNG + name.encode()), f"{name} after", Image(PNG + name.encode() * 2)]

    calls = [(f"call_{name}", "shots", {"name": name}) for name in "ab"]
    async with Server(reply(dialect, calls=calls), reply(dialect, "Done.")) as server:
        await Agent(dialect("m", base_url=server.url), tools=[shots]).run("go")
    results, attachments = server.requests[1].body.decode().split("Attached to", 1)
    labels = re.findall(r"\\n(<attachment.*?>)", results)
    shown = re.findall(r'(<attachment.*?>).*?(iVBOR[^"]*)', attachments)
    assert len(set(labels)) == 4 and f"a before\\n{labels[0]}\\na after\\n{labels[1]}" in results
    assert [(label, base64.b64decode(data).removeprefix(PNG)) for label, data in shown] == [
        *zip(labels, [b"a", b"aa", b"b", b"bb"], strict=True)
    ]


async def test_a_scan_of_one_page_fits_a_window_and_a_budget():
    scan = PDF(b"%PDF-1.4\n<< /Type /Pages >>" + PAGE + random.Random(0).randbytes(7 * 10**6))
    model = ScriptedModel(["An invoice."], context_window=16_000, prices=Prices(3, 15))
    assert (await Agent(model, config={"max_cost_usd": 0.5}).run(["What is it?", scan])).output == "An invoice."


@pytest.mark.parametrize("pages", [PAGE * 100, packed(PAGE * 50) * 2], ids=["plain", "compressed"])
async def test_a_small_file_of_many_pages_is_sent_if_it_might_fit_and_can_be_paid_for(pages):
    prompt = ["Read.", PDF(b"%PDF-1.7\n" + pages)]
    with pytest.raises(ContextOverflow, match="about 29,0"):
        await Agent(ScriptedModel([], context_window=16_000)).run(prompt)
    agent = Agent(ScriptedModel(["Read."], context_window=32_000, prices=Prices(3, 15)))
    assert (await agent.run(prompt, config={"max_cost_usd": 1})).stop_cause.name == "COST_BUDGET"
    assert (await agent.run(prompt, config={"max_cost_usd": 5})).output == "Read."


async def test_compaction_keeps_the_images_of_a_result_that_fit():
    async def shots() -> list:
        return ["Twelve shots.", PDF(b"%PDF" + PAGE * 100), *(Image(PNG + bytes([number])) for number in range(12))]

    model = ScriptedModel([call("shots"), "Done."], context_window=16_000)
    await Agent(model, tools=[shots]).run("go")
    result = model.requests[-1].messages[-1]
    assert 3 <= len(result.media) == 13 - result.text.count("left out") < 10
    assert result.media == tuple((await shots())[2 : 2 + len(result.media)])


@pytest.mark.parametrize("nested", [False, True])
async def test_an_answer_in_place_of_a_result_may_hold_an_image(nested):
    @tool(needs_approval=True)
    async def screenshot() -> None: ...

    model = ScriptedModel([call("screenshot"), "Seen."])
    agent = Agent(model, tools=[screenshot], name="child")
    if nested:
        agent = Agent(ScriptedModel([call("child", task="Look."), "Done."]), tools=[agent.as_tool(description="Sees.")])
    paused = await agent.run("go")
    done = await agent.resume(paused.conversation, approvals={paused.pending[0].id: Answer(["Here.", Image(PNG)])})
    assert model.requests[1].messages[-1].parts() == ("Here.", Image(PNG))
    reopened = Conversation.from_json(done.conversation.to_json())
    assert list(await reopened.transcript()) == list(await done.conversation.transcript())
