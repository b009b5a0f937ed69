"""A Gemini reply. A stream is a series of partial replies, and only a finish reason shows that it is whole."""

from __future__ import annotations

from agentrt.core.usage import Usage
from agentrt.providers.counts import count, gemini_audio
from agentrt.providers.decoder import Decoder, Part, text_of
from agentrt.providers.failures import BAD_CALL, ReportedError
from agentrt.providers.finishes import finish_of
from agentrt.providers.history import Json


class GeminiDecoder(Decoder):
    """Reads the first candidate of a reply, and keeps each thought signature with the part that it came on."""

    def setup(self) -> None:
        self._text_part: Part | None = None
        """The block that plain text goes on joining."""

    def read_unstreamed(self, body: Json) -> None:
        if not body.keys() & {"candidates", "promptFeedback", "usageMetadata", "error"}:
            raise ValueError("it has no candidates; check base_url and the model's class")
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
                self.content_size += len(str(extra))
            self.text(text_of(part["text"]))
            self._text_part = None if extra else block
        else:
            if "text" in part:
                self.reasoning(text_of(part["text"]))
            if part.keys() - {"text", "thought"}:
                self._text_part = None
                self.fill_opaque(self.open_opaque({}), part)

    def conclude(self) -> None:
        usage = self.raw_usage or {}
        self.service_tier = usage.get("serviceTier") or usage.get("trafficType")

    def usage_from(self, usage: Json) -> Usage:
        prompt = count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount")
        output = count(usage, "candidatesTokenCount") + count(usage, "thoughtsTokenCount")
        cached = count(usage, "cachedContentTokenCount")
        audio = gemini_audio(usage.get("promptTokensDetails"))
        cached_audio = gemini_audio(usage.get("cacheTokensDetails"))
        return Usage(prompt, cached, 0, output, audio_tokens=audio, cached_audio_tokens=cached_audio)
