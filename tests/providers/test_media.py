"""Audio, video, documents and file ids, from their files to the strict hosts."""

import base64
import io
import json
import pickle
import struct
import wave
import zipfile

import pytest

from agentrt import (
    PDF,
    Agent,
    AgentError,
    Audio,
    ConfigError,
    Conversation,
    Document,
    FallbackPolicy,
    Image,
    Prices,
    Request,
    RunPolicy,
    Usage,
    UserMessage,
    Video,
    providers,
)
from agentrt.history import codec
from agentrt.middleware.cache.key import cache_key
from agentrt.providers import Gemini, OpenAIChat
from agentrt.testing import ScriptedModel
from tests.support.dialects import DIALECTS, PNG, reply
from tests.support.server import Server, as_json, whole
from tests.support.strict.models import MODELS
from tests.support.strict.serving import StrictServer


def wav(seconds):
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000 * seconds))
    return file.getvalue()


def mp4(seconds):
    def box(name, body):
        return struct.pack(">I", 8 + len(body)) + name + body

    header = box(b"mvhd", struct.pack(">5I", 0, 0, 0, 1000, seconds * 1000) + bytes(80))
    return box(b"ftyp", b"isom" + bytes(4)) + box(b"moov", header)


def docx(text):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", f"<w:document><w:p><w:t>{text}</w:t></w:p></w:document>")
    return file.getvalue()


def b64(data):
    return base64.b64encode(data).decode()


SOUND, FILM, WORD = Audio(wav(1)), Video(mp4(2)), Document(docx("Hello"), name="a.docx")
TABLE = Document(b"a,b\n1,2\n", name="t.csv")
TABLE_URL = f"data:text/plain;base64,{b64(TABLE.data)}"
AT_GOOGLE = "https://generativelanguage.googleapis.com/v1beta/files/a"
EVERY = [
    *(SOUND, FILM, WORD, TABLE, Video.from_url("https://youtu.be/a"), Document.from_url("https://example.com/a.csv")),
    *(
        PDF.from_file_id("file-a"),
        Image.from_file_id("file_01a"),
        Audio.from_file_id("files/a", media_type="audio/wav"),
    ),
]


@pytest.mark.parametrize(
    ("spec", "media", "form"),
    [
        ("openai:gpt-4o-audio-preview", SOUND, {"input_audio": {"data": b64(SOUND.data), "format": "wav"}}),
        ("openrouter:google/gemini-2.5-flash", FILM, {"video_url": {"url": f"data:video/mp4;base64,{b64(FILM.data)}"}}),
        ("openai:gpt-5.5 via chat", PDF.from_file_id("file-a"), {"file": {"file_id": "file-a"}}),
        ("openai:gpt-4o", TABLE, {"type": "input_file", "filename": "t.csv.txt", "file_data": TABLE_URL}),
        ("openai:gpt-4o", WORD, {"type": "input_file", "filename": "a.docx"}),
        ("openai:gpt-4o", Image.from_file_id("file-a"), {"type": "input_image", "file_id": "file-a"}),
        (
            "anthropic:claude-haiku-4-5",
            TABLE,
            {"source": {"type": "text", "media_type": "text/plain", "data": TABLE.text}},
        ),
        (
            "anthropic:claude-haiku-4-5",
            PDF.from_file_id("file_01a"),
            {"source": {"type": "file", "file_id": "file_01a"}},
        ),
        ("google:gemini-2.5-flash", SOUND, {"inlineData": {"mimeType": "audio/wav", "data": b64(SOUND.data)}}),
        ("google:gemini-2.5-flash", TABLE, {"inlineData": {"mimeType": "text/plain", "data": b64(TABLE.data)}}),
        ("google:gemini-2.5-flash", EVERY[-1], {"fileData": {"fileUri": AT_GOOGLE, "mimeType": "audio/wav"}}),
        ("deepseek:deepseek-chat", TABLE, {"text": '<document name="t.csv">\na,b\n1,2\n\n</document>'}),
    ],
)
async def test_each_goes_in_its_dialects_form(spec, media, form):
    async with StrictServer(spec, lambda asked: asked.reply("ok")) as server, Agent(server.model()) as agent:
        await agent.run(["See:", media])
    [body] = server.bodies
    [*_, turn] = body.get("messages") or body.get("input") or body["contents"]
    assert form.items() <= (turn.get("content") or turn["parts"])[-1].items()


@pytest.mark.parametrize("spec", MODELS)
async def test_a_prompt_is_accepted_or_not_sent_and_a_tools_result_always_goes_on(spec):
    async def files() -> list:
        return EVERY

    def answer(asked):
        if server.attempts == 1:
            return asked.reply(calls=[(asked.call_id("files", 1), "files", {})])
        return asked.reply("ok")

    async with StrictServer(spec, answer) as server, Agent(server.model(), tools=[files]) as agent:
        assert (await agent.run("Fetch them.")).output == "ok"
        assert server.attempts == 2
        taken = [media for media in EVERY if agent.model.lack_of_media(media) is None]
        assert TABLE in taken
        assert sum(seen.body.count(b"was left out") for seen in server.requests) == len(EVERY) - len(taken)
        assert (await agent.run(["See:", *taken])).output == "ok"


@pytest.mark.parametrize(
    ("media", "says"),
    [(SOUND, "audio"), (FILM, "video"), (PDF.from_file_id("files/a"), "the id of a file that google has")],
)
async def test_what_a_fallback_cannot_take_is_refused_before_anything_is_sent_or_stored(media, says):
    async with Server(reply(Gemini, "Hi")) as server:
        first = Gemini("gemini-2.5-flash", base_url=server.url)
        spare = OpenAIChat("spare", base_url=server.url)
        conversation = Conversation()
        async with Agent(first, policy=RunPolicy(fallback=FallbackPolicy([spare]))) as agent:
            with pytest.raises(ConfigError, match=f"spare cannot be sent {says}"):
                await agent.run(["See:", media], conversation=conversation)
        assert not server.requests
        assert not await conversation.messages()


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
async def test_text_reads_the_same_however_it_was_saved(dialect, encoding, tmp_path):
    (tmp_path / "t.csv").write_bytes("é,b\r\n1,2\r".encode(encoding))
    async with Server(reply(dialect, "Hi")) as server, Agent(dialect("m", base_url=server.url)) as agent:
        await agent.run([Document.from_path(tmp_path / "t.csv")])
    assert json.dumps('<document name="t.csv">\né,b\n1,2\n\n</document>') in json.dumps(server.bodies[0])


@pytest.mark.parametrize(
    ("build", "says"),
    [
        (lambda: Image(wav(1), media_type="audio/wav"), "use Audio"),
        (lambda: Image(wav(1), media_type="image/png"), "use Audio"),
        (lambda: PDF.from_url("https://example.com/a", media_type="video/mp4"), "use Video"),
        (lambda: Audio(wav(1), media_type="video/mp4"), "must start with audio/"),
        (lambda: Audio(PNG), "not audio/wav"),
        (lambda: Document("café".encode("cp1252")), "UTF-8"),
        (lambda: Document("text".encode("utf-16-le")), "byte-order mark"),
        (lambda: Document(b"%PDF-1.7"), "use PDF"),
        (lambda: Document(docx("a")[:40]), "damaged"),
        (lambda: Document(b""), "empty"),
        (lambda: PDF.from_file_id("abc"), "host="),
        (lambda: PDF.from_file_id(""), "file id"),
    ],
)
def test_bad_media_is_refused_with_its_cause(build, says):
    with pytest.raises(ConfigError, match=says):
        build()


def test_media_are_stored_pickled_and_keyed_whole():
    message = UserMessage(tuple(EVERY))
    assert codec.load_entry(codec.dump_entry(message)) == message == pickle.loads(pickle.dumps(message))
    model = ScriptedModel([])
    alike = [PDF.from_file_id("file-b"), PDF.from_file_id("file-a", host="azure"), Document(TABLE.data, name="u.csv")]
    keys = {cache_key(Request(model, messages=[UserMessage((media,))]), None) for media in EVERY + alike}
    assert len(keys) == len(EVERY + alike)


@pytest.mark.parametrize("media_type", ["audio/wav", "image/png"])
def test_audio_that_was_stored_as_an_image_opens_as_audio(media_type):
    stored = {"type": "user", "content": [{"type": "image", "data": b64(SOUND.data), "media_type": media_type}]}
    assert codec.load_entry(json.dumps(stored)).media == (SOUND,)


async def test_media_are_imported():
    content = [
        {"type": "input_audio", "input_audio": {"data": b64(SOUND.data), "format": "wav"}},
        {"type": "video_url", "video_url": {"url": f"data:video/mp4;base64,{b64(FILM.data)}"}},
        {"type": "file", "file": {"filename": "t.csv", "file_data": TABLE_URL}},
        *EVERY,
    ]
    [message] = await Conversation.from_messages([{"role": "user", "content": content}], trusted=True).messages()
    assert message.media == (SOUND, FILM, TABLE, *EVERY)


def test_a_header_is_believed_only_if_it_covers_the_whole_file():
    webm = b"\x1a\x45\xdf\xa3\x2a\xd7\xb1\x83\x0f\x42\x40\x44\x89\x88" + struct.pack(">d", 20_000)
    assert Video(webm).seconds == 20
    assert Video(mp4(2) + b"\0\0\0\x10mvex\0\0\0\x08trex").seconds is None
    assert Audio(b"\xff\xf1" + (b"\xff\xfb\x90\x00" + bytes(413)) * 20).seconds is None


def test_each_kind_is_estimated_by_its_own_cost():
    piped = wav(10)[:40] + bytes(4) + wav(10)[44:]  # Its header says that it is empty.
    assert Audio(wav(10)).seconds == pytest.approx(10, abs=0.1)
    assert Audio(piped).most_audio_tokens >= 320
    assert Video(mp4(100)).estimated_tokens == 30_000
    assert Video(b"\x1a\x45\xdf\xa3" + bytes(400_000)).margin_tokens > 29_000
    assert Document(docx("word " * 8000)).estimated_tokens == pytest.approx(10_000, abs=5)
    assert Document(b"1,2\n" * 1000).margin_tokens == 4000


@pytest.mark.parametrize("prices", [None, Prices(2.5, 10, audio=32)])
@pytest.mark.parametrize("cap", [0.01, 0.05, 0.1, 0.2, 0.4])
async def test_audio_cannot_break_a_cap(prices, cap):
    """The host bills 100 seconds at the highest known rate: $0.10 as audio, though under $0.01 as text."""
    usage = {"prompt_tokens": 3210, "completion_tokens": 5, "prompt_tokens_details": {"audio_tokens": 3200}}
    each = (3200 * 32 + 10 * 2.5 + 5 * 10) / 1e6
    async with Server(whole("ok", usage=usage)) as server:
        model = providers.model("openai:gpt-audio", base_url=server.url, api_key="key", prices=prices, stream=False)
        async with Agent(model, config={"max_cost_usd": cap}) as agent:
            try:
                cost = (await agent.run(["Hear:", Audio(wav(100))])).cost_usd or 0
            except AgentError:
                cost = 0
    assert cost == pytest.approx(len(server.requests) * each)
    assert cost <= cap
    assert server.requests or cap < 0.4


async def test_geminis_audio_tokens_are_counted_and_priced():
    counts = {"promptTokenCount": 500, "cachedContentTokenCount": 200, "candidatesTokenCount": 1}
    counts["promptTokensDetails"] = [{"modality": "AUDIO", "tokenCount": 300}, {"modality": "TEXT", "tokenCount": 200}]
    counts["cacheTokensDetails"] = [{"modality": "AUDIO", "tokenCount": 100}]
    body = {"candidates": [{"content": {"parts": [{"text": "ok"}]}, "finishReason": "STOP"}], "usageMetadata": counts}
    async with Server(as_json(body)) as server:
        model = Gemini("gemini-2.0-flash", host="google", base_url=server.url, api_key="key", stream=False)
        async with Agent(model) as agent:
            result = await agent.run([SOUND])
    assert result.usage == Usage(500, 200, 0, 1, audio_tokens=300, cached_audio_tokens=100)
    assert result.cost_usd > model.prices(Usage(500, 200, 0, 1))
    assert model.prices(Usage(10, 8, 5, 1, audio_tokens=99, cached_audio_tokens=50)) > 0


async def test_the_images_that_gemini_makes_are_priced_and_reserved_as_images():
    counts = {"promptTokenCount": 9, "candidatesTokenCount": 1290}
    counts["candidatesTokensDetails"] = [{"modality": "IMAGE", "tokenCount": 1290}]
    body = {"candidates": [{"content": {"parts": [{"text": "ok"}]}, "finishReason": "STOP"}], "usageMetadata": counts}
    async with Server(as_json(body)) as server:
        model = Gemini("gemini-2.5-flash-image", host="google", base_url=server.url, api_key="key", stream=False)
        async with Agent(model, config={"max_cost_usd": 0.09}) as agent:
            result = await agent.run("Draw.")
    assert result.cost_usd == pytest.approx(1290 * 30 / 1e6, rel=0.01)
    assert server.requests[0].json["generationConfig"]["maxOutputTokens"] * 30 / 1e6 <= 0.09
