"""Which media a model can be sent, and the forms that the dialects share."""

from __future__ import annotations

import base64
import json

from agentrt.core.errors import ModelError
from agentrt.core.file_contents import DOCUMENTS, OLD_OFFICE, office_type
from agentrt.core.media import PDF, Audio, Document, Image, Media, Video, needs_whole_chain
from agentrt.providers.profile import Profile

_COMMON_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
CHAT_AUDIO_FORMATS = {
    **dict.fromkeys(("audio/wav", "audio/x-wav", "audio/wave"), "wav"),
    **dict.fromkeys(("audio/mpeg", "audio/mp3"), "mp3"),
}
"""By media type, the name that Chat Completions has for it."""


def lack(media: Media, profile: Profile) -> str | None:
    """What about this a model cannot be sent, such as "an image". `None` if it can be."""
    return _lack_of_kind(media, profile) or _lack_of_source(media, profile) or _lack_of_type(media, profile)


def _lack_of_kind(media: Media, profile: Profile) -> str | None:
    if isinstance(media, Image) and not profile.images:
        return "an image"
    if isinstance(media, PDF) and profile.dialect == "chat" and profile.pdf == "never":
        return "a PDF"
    if isinstance(media, Audio) and (not profile.audio or profile.dialect == "anthropic"):
        return "audio"
    if isinstance(media, Video) and (not profile.video or profile.dialect in ("anthropic", "responses")):
        return "video"
    if isinstance(media, Document) and media.is_office:
        if profile.documents != "office" or profile.dialect != "responses":
            return "an Office file (save it as PDF or as text)"
    return None


def _lack_of_source(media: Media, profile: Profile) -> str | None:
    if media.file_id is not None:
        return _lack_of_file_id(media, profile)
    if media.url is None or profile.dialect == "gemini":
        return None
    if media.url.lower().startswith("gs:"):
        return "a gs:// URL"
    if isinstance(media, PDF) and profile.dialect == "chat" and profile.pdf == "file":
        return "a PDF by URL in Chat Completions (pass its bytes, or use OpenAIResponses)"
    if isinstance(media, Audio):
        return "audio by URL (pass its bytes)"
    if isinstance(media, Document) and (profile.dialect != "responses" or profile.documents == "as_text"):
        return "a document by URL (pass its bytes)"
    return None


def _lack_of_file_id(media: Media, profile: Profile) -> str | None:
    if media.host != profile.file_ids:
        return f"the id of a file that {media.host} has (pass its bytes)"
    if profile.dialect == "chat" and not isinstance(media, PDF):
        return "a file id in Chat Completions, but for a PDF's (pass its bytes, or use OpenAIResponses)"
    if profile.dialect == "gemini" and media.media_type is None and not isinstance(media, PDF):
        return "a file id without its type (give from_file_id a media_type)"
    return None


def _lack_of_type(media: Media, profile: Profile) -> str | None:
    if media.data is None or profile.dialect == "gemini":
        return None
    if isinstance(media, Image | PDF) and media.media_type not in _COMMON_TYPES:
        return f"{media.media_type} content"
    if isinstance(media, Audio) and profile.dialect == "chat" and media.media_type not in CHAT_AUDIO_FORMATS:
        return f"{media.media_type} content (convert it to WAV or MP3)"
    return None


def check(media: Media, name: str, profile: Profile) -> None:
    """Raise `ModelError` if the model called `name` cannot be sent this."""
    if what := lack(media, profile):
        raise ModelError(f"{name} cannot be sent {what}; nothing was sent", prompt_refused=True, refused_for="media")


def or_note(part: str | Media, profile: Profile) -> str | Media:
    """A part of a tool's result, or a note in its place if the model cannot take it, so that the run goes on."""
    if isinstance(part, str) or not needs_whole_chain(part):
        return part
    if what := lack(part, profile):
        return f"[An attachment was left out, since you cannot be sent {what.partition(' (')[0]}.]"
    return part


def goes_as_text(media: Media, profile: Profile) -> str | None:
    """A text document with its name, if the model has no form for documents. Otherwise `None`."""
    if not isinstance(media, Document) or media.text is None:
        return None
    if profile.documents != "as_text" and profile.dialect != "chat":
        return None
    name = f" name={json.dumps(media.name, ensure_ascii=False)}" if media.name else ""
    return f"<document{name}>\n{media.text}\n</document>"


def type_sent(media: Media) -> str | None:
    """The type of what `encoded` gives. All text goes as plain text, which hosts take and do not cut short."""
    if not isinstance(media, Document) or media.data is None:
        return media.media_type
    if media.text is not None:
        return "text/plain"
    return media.media_type if media.data.startswith(OLD_OFFICE) else office_type(media.data)


def file_name(media: Media) -> str:
    """For a PDF or a document, a name whose ending agrees with `type_sent`, since OpenAI goes by the ending."""
    if not isinstance(media, Document):
        return "document.pdf"
    name = media.name or "document"
    sent = type_sent(media)
    ending = next((ending for ending, media_type in DOCUMENTS.items() if media_type == sent), "")
    return name if name.lower().endswith(ending) else name + ending


def encoded(media: Media) -> str:
    """The media's bytes in base64. Text is in UTF-8, however it was saved."""
    if isinstance(media, Document) and media.text is not None:
        return base64.b64encode(media.text.encode()).decode()
    return base64.b64encode(media.data or b"").decode()


def as_url(media: Media) -> str:
    """The media's own URL, or else its bytes as a `data:` URL."""
    return media.url or f"data:{type_sent(media)};base64,{encoded(media)}"
