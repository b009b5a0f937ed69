"""What a chat client asks for, in terms that AG-UI and the Vercel AI SDK share. None of it is trusted. No I/O."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

from attrs import evolve, field, frozen

from agentrt import PDF, Approve, ConfigError, Deny, Image
from agentrt._util import log
from agentrt._util.json_size import TOO_MANY_VALUES, has_too_many_values
from agentrt.core.approvals import Approval
from agentrt.core.media import Media
from agentrt.core.messages import Prompt, UserMessage

Json: TypeAlias = dict[str, Any]
Posted: TypeAlias = Mapping[str, Any]
"""A JSON object as a client sent it."""

LARGEST_BODY = 64 * 2**20
MOST_FILES = 10
MOST_FILE_BYTES = 16 * 2**20
MOST_NEW_MESSAGES = 100
LONGEST_ID = 256


@frozen
class Ask:
    """What one request holds after the last answer that its client has. The store knows how much of it is new."""

    prompts: Sequence[UserMessage] = ()
    """The user's messages, each with the client's id as its key."""
    decisions: Mapping[str, Approval] = field(factory=dict)
    """By approval id."""
    seen_arguments: Mapping[str, Any] = field(factory=dict)
    """By approval id, the arguments that the client shows, if its protocol sends them back."""
    results: Mapping[str, Any] = field(factory=dict)
    """By call id, what the client has as a call's result. Only that of a waiting browser tool is ever used."""
    declarations: Sequence[Posted] = ()
    """The tools that the client offers to run."""
    regenerates: bool = False
    """Whether a last message that is stored already asks for another answer. If not, the request is a repeat."""
    request_id: str | None = None
    """The client's name for the request, if its protocol has one."""


def parsed(body: bytes | str | Posted) -> Any:
    """A request's body as JSON data."""
    if not isinstance(body, bytes | str):
        return body
    if len(body) > LARGEST_BODY:
        raise ConfigError(f"the body is larger than the limit of {LARGEST_BODY >> 20} MiB")
    try:
        text = body if isinstance(body, str) else body.decode(json.detect_encoding(body), "surrogatepass")
        if not has_too_many_values(text):
            return json.loads(text)
    except (ValueError, RecursionError):
        raise ConfigError("the body is not JSON") from None
    raise ConfigError(f"the body is too large: {TOO_MANY_VALUES}")


def objects(data: Posted, key: str, *names: str) -> tuple[Posted, ...]:
    """The list under `key`, whose items must each have text under all of `names`."""
    items = [] if data.get(key) is None else data[key]
    if not isinstance(items, list):
        raise ConfigError(f"{key} must be a list")
    for position, item in enumerate(items):
        require(item, f"{key}[{position}]", *names)
    return tuple(items)


def require(item: object, where: str, *names: str) -> None:
    """Raise `ConfigError` unless `item` is an object with text under all of `names`."""
    for name in names:
        if not (isinstance(item, Mapping) and isinstance(item.get(name), str) and item[name]):
            raise ConfigError(f"{where} must be an object with a string {name}")


def refuse_unknown_keys(answer: Posted, known: Collection[str]) -> None:
    """A key that we ignored could be a condition of the approval, and the call would then run without it."""
    for key in answer:
        if key not in known:
            raise ConfigError(f"the answer has the unknown key {str(key)[:80]!r}; its keys may be {', '.join(known)}")


def decision(answer: Posted, by: str | None) -> Approve | Deny:
    """The decision in an object with `approved`, and perhaps `reason` or `editedArgs`."""
    approved = answer.get("approved")
    if not isinstance(approved, bool):
        raise ConfigError('an answer needs an "approved" that is true or false')
    if not approved:
        return Deny(reason=answer.get("reason"), by=by)
    if "editedArgs" not in answer:
        return Approve(by=by)
    if not isinstance(answer["editedArgs"], Mapping):
        raise ConfigError('"editedArgs" must be an object with all of the call\'s arguments')
    return Approve(by=by, arguments=dict(answer["editedArgs"]))


def failure(text: object) -> str:
    """What the model is told of a tool that failed in the browser."""
    return f"The tool failed: {text}"


def since_last_answer(messages: Sequence[Posted]) -> Sequence[Posted]:
    """The messages after the assistant's last."""
    start = len(messages)
    while start and messages[start - 1]["role"] != "assistant":
        start -= 1
    return messages[start:]


def unanswered(messages: Sequence[Posted]) -> list[Posted]:
    """The user's messages after the assistant's last."""
    return [message for message in since_last_answer(messages) if message["role"] == "user"]


def last_prompt(messages: Sequence[Posted], read: Callable[[Posted], list[str | Media]]) -> Prompt:
    """The last message, which must be the user's: its text, or a list if it has files. `read` gives its parts."""
    if not messages or messages[-1]["role"] != "user":
        raise ConfigError("the last message must be the user's")
    # They are not joined to it. Only a store knows if they are new, and one that was refused would block every prompt.
    if earlier := unanswered(messages)[:-1]:
        log.warn("messages_not_read", count=len(earlier), hint="AGUIChat and VercelChat read every new message")
    return _prompt(read(messages[-1]))


def new_prompts(messages: Sequence[Posted], read: Callable[[Posted], list[str | Media]]) -> list[UserMessage]:
    """The user's messages since the last answer. `read` gives the parts of one."""
    posted = unanswered(messages)
    if len(posted) > MOST_NEW_MESSAGES:
        raise ConfigError(f"a request may have up to {MOST_NEW_MESSAGES} unanswered messages")
    if len({message["id"] for message in posted}) < len(posted):
        raise ConfigError("two messages have the same id")
    prompts = []
    for message in posted:
        if len(message["id"]) > LONGEST_ID:
            raise ConfigError(f"a message's id may have up to {LONGEST_ID} characters")
        try:
            prompt = UserMessage.of(_prompt(read(message)))
        except ConfigError as error:
            if message is posted[-1]:
                raise
            # A client keeps a message that was refused, so to refuse it again would block every later one.
            prompt = UserMessage(f"[This message was left out: {error}]")
        prompts.append(evolve(prompt, key=message["id"]))
    return prompts


def _prompt(parts: list[str | Media]) -> Prompt:
    files = [part for part in parts if not isinstance(part, str)]
    if not files:
        return "\n".join(map(str, parts))
    if len(files) > MOST_FILES:
        raise ConfigError(f"a message may have up to {MOST_FILES} files")
    if sum(len(file.data or b"") for file in files) > MOST_FILE_BYTES:
        raise _too_large()
    return parts


def file_from_url(url: object) -> Media:
    """The file in a `data:` URL. Any other URL is refused, since we or the model's host would have to fetch it."""
    if not isinstance(url, str) or not url.startswith("data:"):
        raise ConfigError("a file must be sent as its bytes in base64, not as a link")
    return file_from_base64(url.partition(";base64,")[2])


def file_from_base64(text: object) -> Media:
    """An image or a PDF. Its bytes say which, whatever type the client names."""
    if not isinstance(text, str):
        raise ConfigError("a file's content must be base64")
    if len(text) * 3 // 4 > MOST_FILE_BYTES + 2:
        raise _too_large()
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        raise ConfigError("a file's content must be base64") from None
    try:
        return PDF(data) if data.startswith(b"%PDF") else Image(data)
    except ConfigError:
        raise ConfigError("a file must be a PDF, or a PNG, JPEG, GIF, WebP or HEIC image") from None


def _too_large() -> ConfigError:
    return ConfigError(f"the files of a message may have up to {MOST_FILE_BYTES >> 20} MiB together")
