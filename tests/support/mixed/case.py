"""One conversation, drawn from a seed: its features, its models, and what the model does about each message."""

import json
import random
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from agentrt import Agent, ConfigError
from tests.support.strict.models import MODELS
from tests.support.strict.scenes import look
from tests.support.strict.serving import StrictServer

WAYS = ("in memory", "stored", "inbox", "map")
"""How the messages reach the agent. With `map`, each message is a conversation of its own."""
DIALECTS = ("chat", "responses", "anthropic", "gemini")
WITH_CALLS = ("toolset", "deferred", "skills", "memory", "media", "handoff", "large result", "approval", "changed tool")
FEATURES = (*WITH_CALLS, "hosted", "validator", "context note", "partial output", "compaction", "fallback", "hedge")
LONG_ID = 2**70 + 11
"""Neither a float nor a 64-bit integer holds it."""
AWKWARD = 'Zwölf "lamps" \\ 😀\u2028'
EDITED_CENTS = 70
SECRET = "ann@example.com"
FORBIDDEN = "FORBIDDEN"


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict
    told: str = ""
    """What the model's next request must have, unless the call was interrupted."""
    effect: str | None = None
    """The line that the call must leave among the effects. With `None` it must leave none."""


@dataclass(frozen=True)
class Case:
    seed: int
    way: str
    features: frozenset[str]
    models: tuple[str, str, str]
    """The first agent's, the fallback, and that of the agent which is handed off to."""
    turns: list[list[list[Call]]]
    """For each message, the calls of each turn before the answer."""
    refused: int | None
    """The message that the input validator refuses."""

    def __repr__(self):
        return f"seed {self.seed}, {self.way}, {sorted(self.features)}, on {self.models}"

    @property
    def messages(self):
        return range(len(self.turns))


def model_on(spec, port, **options):
    """The model, for a strict host that listens on this port, perhaps in another process."""
    server = StrictServer(spec, None)
    server.port = port
    return server.model(**options)


@cache
def _profiles():
    """Those of the models that take tools."""
    profiles = {}
    for spec in MODELS:
        model = model_on(spec, 9)  # Nothing is sent.
        with suppress(ConfigError):
            Agent(model, tools=[look])
            profiles[spec] = model.profile
    return profiles


def draw(seed, *, way=None, chance=0.5):
    """Any 16 seeds in a row have each dialect in each way. `chance` is that of each feature."""
    rng = random.Random(seed)
    way = way or WAYS[seed // len(DIALECTS) % len(WAYS)]
    features = {feature for feature in FEATURES if rng.random() < chance}
    if way == "in memory":
        features.discard("memory")
    if way in ("inbox", "map"):
        features.discard("changed tool")
    dialects = [DIALECTS[seed % len(DIALECTS)], *rng.choices(DIALECTS, k=2)]
    models = tuple(rng.choice(_able(dialect, features)) for dialect in dialects)
    turns = [[], [], [], []]
    refused = rng.randrange(len(turns)) if "validator" in features else None
    scenes = ["values", *(feature for feature in WITH_CALLS if feature in features)]
    rng.shuffle(scenes)
    for scene in scenes:
        message = rng.choice([number for number in range(len(turns)) if number != refused])
        turns[message] += _turns_of(scene, rng)
    return Case(seed, way, frozenset(features), models, turns, refused)


def _able(dialect, features):
    specs = [spec for spec, profile in _profiles().items() if profile.dialect == dialect]
    return [spec for spec in specs if "media" not in features or _profiles()[spec].images]


def _turns_of(scene, rng):
    """The turns that use a feature. Some have a further call beside their own."""
    turns = [[call] for call in _calls_of(scene, rng)]
    if rng.random() < 0.5:
        beside = Call("stamp", {"tag": scene}, f"stamped {scene}", f"stamp {scene}")
        rng.choice(turns).insert(rng.randrange(2), beside)
    return turns


def _calls_of(scene, rng):
    match scene:
        case "values":
            arguments = {"number": LONG_ID, "amount": 0.1, "text": AWKWARD}
            return [Call("book", arguments, f"booked {LONG_ID + 1}", f"book {LONG_ID} 0.1 {AWKWARD!a}")]
        case "toolset":
            return [
                Call("for_clerks", {}, "the clerk's result", "for_clerks"),
                Call("for_managers", {}, "There is no tool named"),
            ]
        case "deferred":
            arguments = json.dumps({"number": LONG_ID})
            return [
                Call("call_tool", {"name": "destroy", "arguments": "{}"}, "There is no tool named"),
                Call("search_tools", {"query": "ship"}, "Send a parcel"),
                Call("call_tool", {"name": "ship", "arguments": arguments}, "on its way", f"ship {LONG_ID}"),
            ]
        case "skills":
            return [
                Call("load_skill", {"name": "refunds"}, "against policy.md"),
                Call("read_skill_file", {"name": "refunds", "path": "policy.md"}, "for 30 days"),
            ]
        case "memory":
            return [Call("keep_note", {"text": "Is vegan."}), Call("search_notes", {"query": "vegan"}, "Is vegan.")]
        case "media":
            return [Call("photograph", {}, "the parcel's photograph")]
        case "handoff":
            return [Call("transfer_to_second", {})]
        case "large result":
            return [Call("read_log", {}, "recall"), Call("recall", {"query": "failed"}, "disk 7 failed")]
        case "approval":
            calls = [
                Call("pay", {"tag": "approve", "cents": 500}, "paid 500", "pay approve 500"),
                Call("pay", {"tag": "edit", "cents": 900}, f"paid {EDITED_CENTS}", f"pay edit {EDITED_CENTS}"),
                Call("pay", {"tag": "deny", "cents": 800}, "was denied"),
            ]
            return rng.sample(calls, 2)
        case "changed tool":
            return [Call("wire", {"amount": 5}, "was denied")]
