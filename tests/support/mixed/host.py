"""The models of a case, on strict hosts. A request says how far its conversation has got, so they keep no place."""

import json
import random
import re
from collections import Counter
from contextlib import AsyncExitStack

from tests.support.mixed.case import AWKWARD, FORBIDDEN, SECRET
from tests.support.server import Http, error, frame, sse
from tests.support.strict.serving import StrictServer

STALL_S = 0.3
"""Long enough for a hedge to win. Some requests are not hedged, so a stall must end."""
_PLACE = re.compile(r"(?:JOB|STEP)-(\d+)-(\d+)")
_ABOUT_A_SUMMARY = re.compile(r"You (summarise an agent's conversation|check a summary)")


def answer_to(message):
    return f"STEP-{message}-99 {AWKWARD} is the answer."


class Hosts:
    """Leaving the block fails the test if a host refused a request, or one broke a guarantee."""

    def __init__(self, case, *, fault_chance):
        self.case = case
        self.fault_chance = fault_chance
        self.rng = random.Random(case.seed)
        self.servers = [StrictServer(spec, self._answer_or_complain) for spec in case.models]
        self.counts = Counter()
        self.complaints = []
        self._last_prompts = {}

    async def __aenter__(self):
        self._stack = AsyncExitStack()
        for server in self.servers:
            await self._stack.enter_async_context(server)
        self.ports = [server.port for server in self.servers]
        return self

    async def __aexit__(self, *exception):
        await self._stack.__aexit__(*exception)
        if self.complaints:
            raise self.complaints[0]

    def _answer_or_complain(self, asked):
        try:
            return self._perhaps_spoiled(asked, self._answer(asked))
        except Exception as complaint:
            self.complaints.append(complaint)
            return error(400)

    def _answer(self, asked):
        self.counts["requests"] += 1
        body = asked.seen.body.decode()
        assert SECRET not in body
        assert FORBIDDEN not in body
        message, turn = max((int(message), int(turn)) for message, turn in _PLACE.findall(body))
        if about := _ABOUT_A_SUMMARY.search(body):
            self.counts["summaries on the cached prompt" if asked.tools else "summaries apart"] += 1
            if asked.tools:
                self._check_prefix(asked, message, is_turn=False)
            if about[1].startswith("check"):
                return asked.reply("NONE")
            return asked.reply(f"SUMMARY-{self.counts['requests']} It has reached STEP-{message}-{turn}.")
        self._check_prefix(asked, message, is_turn=True)
        self._check_told(body, message, turn)
        return self._take_turn(asked, message, turn)

    def _take_turn(self, asked, message, turn):
        searches = asked.may_search and self.rng.random() < 0.5
        self.counts["hosted searches"] += searches
        if turn < len(self.case.turns[message]):
            text = f"STEP-{message}-{turn + 1} Working."
            calls = [(call.name, call.arguments) for call in self.case.turns[message][turn]]
        elif "final_answer" in asked.tools:
            text = f"STEP-{message}-99"
            calls = [("final_answer", {"text": answer_to(message)})]
        elif "partial output" in self.case.features:
            return asked.reply(json.dumps({"text": answer_to(message)}))
        else:
            text = answer_to(message)
            calls = []
        first = 10 * self.counts["requests"]
        with_ids = [(asked.call_id(name, number), name, given) for number, (name, given) in enumerate(calls, first)]
        return asked.reply(text, with_ids, searched=searches)

    def _check_told(self, body, message, turn):
        """The request has what the last turn's calls gave, and the note about this message."""
        if "context note" in self.case.features:
            assert re.findall(r"on page (\d+)", body)[-1] == str(message // 2)
        if turn and "may or may not" not in body:
            for call in self.case.turns[message][turn - 1]:
                assert call.told in body, call

    def _check_prefix(self, asked, message, *, is_turn):
        """Guarantee 8, on the bytes: the prompt begins with the last one, unless for a reason that the README gives."""
        body = asked.seen.body.decode()
        conversation = message if self.case.way == "map" else 0
        summary = re.findall(r"SUMMARY-\d+", body)[:1] if is_turn else None
        reasons = {"summary": summary, "agent": "You are the second." in body, "recall": "recall" in asked.tools}
        key = conversation, asked.seen.headers["host"]
        prompt = asked.prompt
        last_reasons, last = self._last_prompts.get(key, (None, None))
        if not is_turn and last_reasons:
            reasons["summary"] = last_reasons["summary"]
        if reasons == last_reasons:
            self.counts["prefixes compared"] += 1
            assert prompt[: len(last)] == last
        if is_turn:
            self._last_prompts[key] = reasons, prompt

    def _perhaps_spoiled(self, asked, good):
        is_first_host = asked.seen.headers["host"].endswith(f":{self.ports[0]}")
        if "hedge" in self.case.features and is_first_host and self.rng.random() < 0.2:
            self.counts["stalls"] += 1
            return Http([STALL_S, *good.chunks], content_type=good.content_type)
        if self.rng.random() >= self.fault_chance:
            return good
        self.counts["faults"] += 1
        body = b"".join(good.chunks)
        head = body[: self.rng.randrange(len(body) // 2)]
        return self.rng.choice(
            [
                error(429),
                error(503),
                error(401),
                b"",
                Http([head], content_type=good.content_type, drop=self.rng.random() < 0.5),
                sse(*good.chunks[:-3], frame({"error": {"code": 503}})),
                asked.reply(self.rng.choice(["", "The ans"]), cut=True),
            ]
        )
