"""What a model is told of another model's hosted tools: the sources that it cited, and the images that it made."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from attrs import evolve

from agentrt.core.hosted import Citation
from agentrt.core.media import Media
from agentrt.core.messages import Message, Response, UserMessage
from agentrt.providers.profile import Profile

_MOST_SOURCES = 20
_LONGEST_TITLE = 150
_LONGEST_LINK = 600
_LARGEST_IMAGE = 3_750_000  # Anthropic takes 5 MB of base64.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/webp")


def retold(messages: Sequence[Message], origin: str, name: str, profile: Profile) -> Iterator[Message]:
    """The messages for the model of this origin and name, with each foreign reply's sources in its text.

    Only a user may send an image, so a reply's images follow it and its results in a message of the user's.
    """
    sees_images = profile.images and profile.sees_made_images
    key = f"retold {sees_images}"
    waiting: list[Message] = []
    for message in messages:
        if message.role != "tool":
            yield from waiting
            waiting = []
        if isinstance(message, Response) and _needs_retelling(message, origin, name, profile):
            if key not in message.memo:
                message.memo[key] = _retell(message, sees_images)
            message, *waiting = message.memo[key]
        yield message
    yield from waiting


def _needs_retelling(reply: Response, origin: str, name: str, profile: Profile) -> bool:
    if not (reply.citations or reply.media):
        return False
    if reply.echo is not None and reply.echo.origin != origin:
        return True
    # Only an echo can carry an image back, and a reply in Chat Completions keeps none there.
    if reply.media and (reply.echo is None or profile.dialect == "chat"):
        return True
    return reply.echo is None and reply.model != name


def _retell(reply: Response, sees_images: bool) -> list[Message]:
    shown = [image for image in reply.media if sees_images and _is_portable(image)]
    notes = ["(I made an image.)"] * len(shown)
    notes += ["(I made an image, which is not shown here.)"] * (len(reply.media) - len(shown))
    paragraphs = [reply.text, "\n".join(notes), _sources(reply.citations)]
    text = "\n\n".join(paragraph for paragraph in paragraphs if paragraph.strip())
    told = evolve(reply, text=text, citations=(), media=())
    if not shown:
        return [told]
    return [told, UserMessage(("The images that you made in your last reply:", *shown))]


def _is_portable(image: Media) -> bool:
    return image.data is not None and len(image.data) <= _LARGEST_IMAGE and image.media_type in _IMAGE_TYPES


def _sources(citations: Sequence[Citation]) -> str:
    """One line for each source. A title comes from the web, so it is cut short and kept to its line."""
    lines: dict[str, str] = {}
    for citation in citations:
        start = (citation.title or "")[:_LONGEST_TITLE]
        title = " ".join("".join(each if each.isprintable() else " " for each in start).split())
        link = citation.link or ""
        if len(link) > _LONGEST_LINK:
            link = ""
        if link or title:
            lines.setdefault(link or title, f"- {title} {link}" if title and link else f"- {title or link}")
    if not lines:
        return ""
    listed = list(lines.values())[:_MOST_SOURCES]
    if len(lines) > _MOST_SOURCES:
        listed.append(f"- and {len(lines) - _MOST_SOURCES} more")
    return "\n".join(["Sources:", *listed])
