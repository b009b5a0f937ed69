"""A Gemini reply. A stream is a series of partial replies, and only a finish reason shows that it is whole."""

from __future__ import annotations

import re
from collections.abc import Iterable

from agentrt.core.hosted import HostedCall
from agentrt.core.media import Image
from agentrt.core.usage import Usage
from agentrt.providers.blocks import Part
from agentrt.providers.counts import count, of_modality
from agentrt.providers.decoder import Decoder, text_of
from agentrt.providers.failures import BAD_CALL, ReportedError
from agentrt.providers.finishes import finish_of
from agentrt.providers.gemini import traces
from agentrt.providers.made_images import take_image
from agentrt.providers.target import Json
from agentrt.providers.traces import Mark, WrittenText, first_text, object_at


class GeminiDecoder(Decoder):
    """Reads the first candidate of a reply, and keeps each thought signature with the part that it came on."""

    OBJECT_ARGUMENTS = re.compile(rb'"args"\s*:\s*\{')

    def setup(self) -> None:
        self._text_part: Part | None = None
        """The block that plain text goes on joining."""
        self._grounding: traces.Grounding | None = None
        self._model = self._target.name
        """The model's own name, where the reply gives it, since the one asked for may be an alias."""
        self._unstreamed_body: Json | None = None

    def read_unstreamed(self, body: Json) -> None:
        if not body.keys() & {"candidates", "promptFeedback", "usageMetadata", "error"}:
            raise ValueError("it has no candidates; check base_url and the model's class")
        self._unstreamed_body = body
        self.read_event(body)

    def read_event(self, event: Json) -> None:
        usage = event.get("usageMetadata")
        if count(usage, "promptTokenCount") and 0 not in event["usageMetadata"].values():
            self.raw_usage = usage  # Any chunk may have counts. A complete set replaces the last, with no merging.
        else:
            self.read_usage(usage)
        self.reply_id = event.get("responseId")
        if event.get("error"):
            raise ReportedError(event)
        if not (candidates := event.get("candidates")):
            if (event.get("promptFeedback") or {}).get("blockReason"):
                self.finish = "content_filter"
            return
        candidate = candidates[0]
        if "groundingMetadata" in candidate or "urlContextMetadata" in candidate:
            self._read_metadata(event, candidate)
        for part in (candidate.get("content") or {}).get("parts") or ():
            if self.finish == "stop" and (part.get("text") or part.keys() - {"text", "thoughtSignature"}):
                self.finish = None  # A reply that goes on after `STOP` needs another end.
            if len(part) == 1 and "text" in part and self._text_part is not None:
                self.text(text_of(part["text"]))
            else:
                self._read_part(part)
        if (reason := candidate.get("finishReason")) and reason != "FINISH_REASON_UNSPECIFIED":
            self.finish = finish_of(reason)
            if reason == "UNEXPECTED_TOOL_CALL" and not self.calls:
                raise ReportedError({"message": "the model called a tool that it was not given", "code": BAD_CALL})
            if reason == "CONTINUATION" and self.calls:
                self.finish = "tool_calls"
            elif reason == "CONTINUATION" and candidate.get("continuationToken"):
                self.paused = True
                self.open_opaque({"continuationToken": candidate["continuationToken"]})

    def _traced(self) -> traces.Grounding:
        """What hosted tools have left so far. It is made when the first of that comes."""
        if self._grounding is None:
            self.has_traces = True
            self._grounding = traces.Grounding(self._request.messages)
        return self._grounding

    def _read_metadata(self, event: Json, candidate: Json) -> None:
        if metadata := [candidate[key] for key in ("groundingMetadata", "urlContextMetadata") if candidate.get(key)]:
            self._model = first_text(event, "modelVersion") or self._model
            self.keep(metadata, progress=True)
            self._traced().read(candidate)

    def _read_part(self, part: Json) -> None:
        extra = {key: value for key, value in part.items() if key not in ("text", "functionCall") and value}
        if call := part.get("functionCall"):
            self._text_part = None
            if call.get("id"):
                extra["functionCall"] = {"id": call["id"]}
            opened = self.open_call(call.get("id"), call.get("name"), extra)
            self.arguments(opened, call.get("args") or {})
        elif "text" in part and not part.get("thought"):
            # A signature belongs to the text before it, and ends that block.
            block = self._text_part or self.open_text({})
            block.data |= extra
            if extra:
                self.keep(extra, progress=True)
            self.text(text_of(part["text"]))
            self._text_part = None if extra else block
        else:
            if "text" in part:
                self.reasoning(text_of(part["text"]))
            if part.keys() - {"text", "thought"}:
                self._text_part = None
                self.fill_opaque(self.open_opaque({}), part)
                if call := traces.hosted_call(part):
                    self._traced().shown_calls.append(call)
                elif "inlineData" in part:
                    self.has_traces = True
                self.awaits_host = call is not None

    def hosted_calls(self) -> list[HostedCall]:
        return self._traced().calls()

    def searches(self) -> tuple[int, int]:
        # A search of files has no fee of its own here: what it finds is billed as tokens.
        return self._traced().searches(self._model, is_whole=self.finish is not None), 0

    def marks(self, written: WrittenText) -> Iterable[Mark]:
        return self._traced().marks(written.text, self._part_starts())

    def _part_starts(self) -> dict[int, int]:
        """Where each part of an unstreamed reply begins in the text, in bytes."""
        starts: dict[int, int] = {}
        if self._unstreamed_body is not None:
            start = 0
            for index, part in enumerate(
                object_at(self._unstreamed_body["candidates"][0], "content").get("parts") or ()
            ):
                starts[index] = start
                if not part.get("thought"):
                    start += len((first_text(part, "text") or "").encode())
        return starts

    def take_images(self) -> list[Image]:
        images: list[Image] = []
        has_run_code = False
        for part in self.parts:
            has_run_code = has_run_code or "executableCode" in part.data
            is_draft = part.data.get("thought") and not has_run_code  # An image model sketches while it thinks.
            if part.kind == "opaque" and object_at(part.data, "inlineData") and not is_draft:
                take_image(part.data, ("inlineData", "data"), images)
        return images

    def conclude(self) -> None:
        usage = self.raw_usage or {}
        self.service_tier = usage.get("serviceTier") or usage.get("trafficType")

    def usage_from(self, usage: Json) -> Usage:
        prompt = count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount")
        output = count(usage, "candidatesTokenCount") + count(usage, "thoughtsTokenCount")
        cached = count(usage, "cachedContentTokenCount")
        audio = of_modality(usage.get("promptTokensDetails"), "AUDIO")
        cached_audio = of_modality(usage.get("cacheTokensDetails"), "AUDIO")
        images = of_modality(usage.get("candidatesTokensDetails"), "IMAGE")
        return Usage(
            prompt, cached, 0, output, audio_tokens=audio, cached_audio_tokens=cached_audio, image_tokens=images
        )
