"""Images, PDFs, audio, video and documents in messages. A URL is passed on to the provider and never fetched."""

from __future__ import annotations

import math
import os
import string
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self, TypeAlias

from attrs import field, frozen

from agentrt.core import file_contents
from agentrt.core.errors import ConfigError
from agentrt.core.file_contents import DOCUMENTS, IMAGES, OLD_OFFICE, PDFS, SOUNDS, VIDEOS, ZIP, type_among
from agentrt.core.usage import BYTES_PER_TOKEN
from agentrt.core.value import Value

MAX_MEDIA_BYTES = 64 * 2**20
"""The size of the largest file, 64 MiB. A larger one is a `ConfigError`."""
_TOKENS_PER_PICTURE = 1600
_LEAST_TOKENS_PER_PAGE = 258
_MARGIN_PER_PAGE = 4000  # Some hosts charge for a page's text, and for its picture too.
_PDF_BYTES_PER_PAGE = 64_000  # For a file whose pages cannot be counted, such as an encrypted one.
_AUDIO_TOKENS_PER_SECOND = 32  # Gemini's rate, which is higher than OpenAI's.
# What is assumed of a file that only the provider can see: usually, and under a cap in money.
_USUAL_SECONDS = 60
_MOST_SECONDS = 600
_USUAL_DOCUMENT_TOKENS = 3200
_MOST_DOCUMENT_TOKENS = 50_000
_FILE_ID_PREFIXES = {
    "file-": "openai",
    "file_0": "anthropic",
    "files/": "google",
    "https://generativelanguage.googleapis.com/": "google",
}


@frozen(eq=False, repr=False)
class _Media(Value):
    """What all media share. Each holds its bytes, a URL, or a provider's file id."""

    data: bytes | None = field(default=None, repr=False)
    """The file's bytes, at most 64 MiB, or `None` if it is given by URL or by id."""
    url: str | None = field(default=None, repr=False, kw_only=True)
    """Where the provider can fetch the file, if it is given so."""
    media_type: str | None = field(default=None, kw_only=True)
    """The MIME type, such as `"image/png"`. Unless it is given, it is read from the bytes, if there are any."""
    file_id: str | None = field(default=None, repr=False, kw_only=True)
    """The id of a file that was uploaded to `host`, if it is given so."""
    host: str | None = field(default=None, repr=False, kw_only=True)
    """With `file_id`: the provider that has the file, such as `"openai"`. No other is sent the id."""

    _SIGNATURES: ClassVar[dict[str, bytes]]

    def __attrs_post_init__(self) -> None:
        kind = type(self).__name__
        if [self.data, self.url, self.file_id].count(None) != 2 or not isinstance(self.data, bytes | None):
            raise ConfigError(f"{kind} takes bytes; use {kind}.from_path or {kind}.from_url for anything else")
        if not isinstance(self.media_type, str | None):
            raise ConfigError(f"{kind}: media_type must be text, not {type(self.media_type).__name__}")
        if self.file_id is not None:
            object.__setattr__(self, "host", _host_of(self.file_id, self.host))
        elif self.data is None:
            if not isinstance(self.url, str) or not self.url.lower().startswith(("https://", "http://", "gs://")):
                raise ConfigError(
                    f"{kind}: a URL starts with https://, http:// or gs://; otherwise use from_bytes or from_path"
                )
        elif len(self.data) > MAX_MEDIA_BYTES:
            raise ConfigError(f"{kind} is larger than the limit of {MAX_MEDIA_BYTES >> 20} MiB")
        self._check_kind()
        if self.data is not None and self.media_type is None:
            object.__setattr__(self, "media_type", self._type_of(self.data))

    def _check_kind(self) -> None:
        """A recording costs by the second, so under another name it would get past a budget."""
        if (kind := recording_kind(self.data, self.media_type)) is not None:
            raise ConfigError(f"{type(self).__name__}: this is {kind.__name__.lower()}; use {kind.__name__}")

    def _type_of(self, data: bytes) -> str:
        if media_type := type_among(self._SIGNATURES, data):
            return media_type
        known = ", ".join(self._SIGNATURES)
        raise ConfigError(
            f"{type(self).__name__}: the content is not {known} "
            "(decode base64 first; for text or an Office file, use Document)"
        )

    @classmethod
    def _from_file(cls, path: str | os.PathLike[str], **fields: Any) -> Self:
        try:
            with Path(path).expanduser().open("rb") as file:
                return cls(file.read(MAX_MEDIA_BYTES + 1), **fields)
        except (OSError, ConfigError) as error:
            raise ConfigError(f"cannot use {os.fspath(path)}: {error}") from None

    @classmethod
    def from_bytes(cls, data: bytes, *, media_type: str | None = None) -> Self:
        """Take a file's bytes, not base64. Raises `ConfigError` if they are too many, or their type cannot be told."""
        return cls(data, media_type=media_type)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], *, media_type: str | None = None) -> Self:
        """Read the file now.

        Its type comes from its content, not its name. Raises `ConfigError` if it cannot be used.
        """
        return cls._from_file(path, media_type=media_type)

    @classmethod
    def from_url(cls, url: str, *, media_type: str | None = None) -> Self:
        """Refer to a file that the provider will fetch. Any scheme but https, http or gs is a `ConfigError`."""
        return cls(url=url, media_type=media_type)

    @classmethod
    def from_file_id(cls, file_id: str, *, host: str | None = None, media_type: str | None = None) -> Self:
        """Refer to a file that you uploaded to `host`. Gemini needs its `media_type`, unless it is a PDF.

        The ids of OpenAI, Anthropic and Google show whose they are. Any other without `host` is a `ConfigError`.
        """
        return cls(file_id=file_id, host=host, media_type=media_type)


def _host_of(file_id: object, host: object) -> str:
    if not isinstance(file_id, str) or file_id.split() != [file_id]:
        raise ConfigError("a file id must be text, with no spaces")
    if host is None:
        host = next((owner for prefix, owner in _FILE_ID_PREFIXES.items() if file_id.startswith(prefix)), None)
    if host == "gemini":
        raise ConfigError('Gemini\'s host is called "google": pass host="google"')
    if not isinstance(host, str) or not host:
        raise ConfigError('say which provider has this file, as in from_file_id(..., host="azure")')
    return host


# A kind that adds no field needs no decorator, which would take time at import.
class Image(_Media):
    """A PNG, JPEG, GIF, WebP or HEIC picture, for a prompt or a tool's result.

    Make one with `from_path`, `from_bytes`, `from_url` or `from_file_id`.
    """

    _SIGNATURES = IMAGES
    estimated_tokens: ClassVar[int] = _TOKENS_PER_PICTURE
    """What an estimate of a prompt counts for a picture of any size."""
    margin_tokens: ClassVar[int] = 0
    """How many more tokens it may take, which a cap in money reserves too."""


class PDF(_Media):
    """A PDF document, for a prompt or a tool's result. It is made as an `Image` is."""

    _SIGNATURES = PDFS

    @cached_property
    def pages(self) -> int:
        """The number of pages, guessed from the file's size if they cannot be counted. It is 0 without the bytes."""
        data = self.data or b""
        return file_contents.pages(data) or len(data) // _PDF_BYTES_PER_PAGE

    @property
    def estimated_tokens(self) -> int:
        """What an estimate of a prompt counts for it: the lowest rate, so that a file which might fit is sent."""
        return 2 * _TOKENS_PER_PICTURE + self.pages * _LEAST_TOKENS_PER_PAGE

    @property
    def margin_tokens(self) -> int:
        """How many more tokens it may take, which a cap in money reserves too."""
        return self.pages * _MARGIN_PER_PAGE


class Recording(_Media):
    """What `Audio` and `Video` share: they cost by the second."""

    _TOKENS_PER_SECOND: ClassVar[int]
    _USUAL_BYTES_PER_SECOND: ClassVar[int]
    _LEAST_BYTES_PER_SECOND: ClassVar[int]

    def _check_kind(self) -> None:
        kind = type(self).__name__
        family = "audio/" if isinstance(self, Audio) else "video/"
        if self.media_type is not None and not self.media_type.lower().startswith(family):
            raise ConfigError(f"{kind}: media_type must start with {family}, and {self.media_type[:80]!r} does not")

    @cached_property
    def seconds(self) -> float | None:
        """The duration that the file's header gives. `None` if it gives none, or without the bytes."""
        return file_contents.seconds(self.data) if self.data else None

    def _duration(self, bytes_per_second: int, if_unseen: int) -> int:
        if self.data is None:
            return if_unseen
        return math.ceil(self.seconds or len(self.data) / bytes_per_second)

    @property
    def estimated_tokens(self) -> int:
        """What an estimate of a prompt counts for it."""
        return self._duration(self._USUAL_BYTES_PER_SECOND, _USUAL_SECONDS) * self._TOKENS_PER_SECOND

    @property
    def margin_tokens(self) -> int:
        """How many more tokens it may take if its duration is unknown, which a cap in money reserves too."""
        longest = self._duration(self._LEAST_BYTES_PER_SECOND, _MOST_SECONDS)
        return longest * self._TOKENS_PER_SECOND - self.estimated_tokens

    @property
    def most_audio_tokens(self) -> int:
        """How many of its tokens may be billed as audio."""
        return self._duration(self._LEAST_BYTES_PER_SECOND, _MOST_SECONDS) * _AUDIO_TOKENS_PER_SECOND


class Audio(Recording):
    """Sound, such as WAV, MP3, FLAC, Ogg or M4A, for a prompt or a tool's result. It is made as an `Image` is."""

    _SIGNATURES = SOUNDS | {
        "audio/mp4": SOUNDS["audio/mp4"] + b"|" + VIDEOS["video/mp4"],
        "audio/webm": VIDEOS["video/webm"],
    }
    _TOKENS_PER_SECOND = _AUDIO_TOKENS_PER_SECOND
    _USUAL_BYTES_PER_SECOND = 16_000
    _LEAST_BYTES_PER_SECOND = 750  # The lowest bit rate of Opus.


class Video(Recording):
    """An MP4, QuickTime, 3GP, WebM, AVI or MPEG film, for a prompt or a tool's result. It is made as an `Image` is."""

    _SIGNATURES = VIDEOS
    _TOKENS_PER_SECOND = 300  # On Gemini, one frame a second and the sound.
    _USUAL_BYTES_PER_SECOND = 250_000
    _LEAST_BYTES_PER_SECOND = 4000


@frozen(eq=False, repr=False)
class Document(_Media):
    """A text file, such as Markdown, CSV, JSON or HTML, or an Office file, for a prompt or a tool's result.

    It is made as an `Image` is. Text is UTF-8, or UTF-16 or UTF-32 with a byte-order mark.
    """

    name: str | None = field(default=None, repr=False, kw_only=True)
    """The file's name, which the model is told. `from_path` sets it."""

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.name, str | None):
            raise ConfigError(f"Document: name must be text, not {type(self.name).__name__}")
        super().__attrs_post_init__()
        if self.data is None:
            by_name = _type_by_name(self.name or (self.url or "").partition("?")[0])
            object.__setattr__(self, "media_type", self.media_type or by_name)
        elif self.data.startswith(b"%PDF"):
            raise ConfigError("Document: this is a PDF; use PDF")
        elif type_among(IMAGES, self.data) and b"\0" in self.data:
            raise ConfigError("Document: this is an image; use Image")
        elif self.text is not None and not self.text.strip():
            raise ConfigError("Document: the file is empty")

    def _type_of(self, data: bytes) -> str:
        if data.startswith(ZIP):
            return file_contents.office_type(data)
        by_name = _type_by_name(self.name or "") or "text/plain"
        if not data.startswith(OLD_OFFICE):
            return "text/plain" if _is_office_type(by_name) else by_name
        if by_name not in (DOCUMENTS[".doc"], DOCUMENTS[".xls"], DOCUMENTS[".ppt"]):
            raise ConfigError("Document: this Office file has a password, or needs a name with .doc, .xls or .ppt")
        return by_name

    @classmethod
    def from_bytes(cls, data: bytes, *, media_type: str | None = None, name: str | None = None) -> Self:
        """Take a file's bytes. Raises `ConfigError` if they are too many, or neither text nor an Office file."""
        return cls(data, media_type=media_type, name=name)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], *, media_type: str | None = None) -> Self:
        """Read the file now, and keep its name without its folder. Raises `ConfigError` if it cannot be used."""
        return cls._from_file(path, media_type=media_type, name=Path(path).name)

    @property
    def is_office(self) -> bool:
        """Whether it is an Office file. Bytes decide if there are any, since Windows calls CSV an Excel type."""
        if self.data is None:
            return _is_office_type(self.media_type or "")
        return self.data.startswith((ZIP, OLD_OFFICE))

    @cached_property
    def text(self) -> str | None:
        """A text file's text, with `\\n` for each line's end. `None` for an Office file, or without the bytes."""
        if self.data is None or self.is_office:
            return None
        return file_contents.plain_text(self.data)

    @cached_property
    def _tokens(self) -> tuple[int, int]:
        """The estimate, and its margin."""
        if self.data is None:
            return _USUAL_DOCUMENT_TOKENS, _MOST_DOCUMENT_TOKENS - _USUAL_DOCUMENT_TOKENS
        text, unread = file_contents.office_text(self.data) if self.text is None else (self.text.encode(), 0)
        # In a table of numbers, each digit and each mark may be a token.
        marks = len(text) - len(text.translate(None, (string.digits + string.punctuation + "\n\t").encode()))
        return math.ceil((len(text) + len(self.name or "")) / BYTES_PER_TOKEN), marks + unread // 2

    @property
    def estimated_tokens(self) -> int:
        """What an estimate of a prompt counts for it: the text in it."""
        return self._tokens[0]

    @property
    def margin_tokens(self) -> int:
        """How many more tokens it may take, which a cap in money reserves too."""
        return self._tokens[1]


def _type_by_name(name: str) -> str | None:
    return DOCUMENTS.get(os.path.splitext(name)[1].lower())


def _is_office_type(media_type: str) -> bool:
    return media_type.startswith(("application/vnd.", "application/msword"))


Media: TypeAlias = Image | PDF | Audio | Video | Document
"""An attachment in a prompt or in a tool's result."""


def recording_kind(data: bytes | None, media_type: str | None) -> type[Audio | Video] | None:
    """`Audio` or `Video`, if the media type or else the bytes say that the file is one."""
    said = (media_type or "").lower()
    if not said.startswith(("audio/", "video/")):
        said = type_among(SOUNDS | VIDEOS, data or b"") or ""
    if not said:
        return None
    return Audio if said.startswith("audio/") else Video


def media_from(data: bytes, media_type: str | None = None, name: str | None = None) -> Media:
    """Media of the kind that the bytes show. Raises `ConfigError` if they show none.

    `media_type` only tells audio from video, in a container that can hold either.
    """
    if type_among(PDFS, data):
        return PDF(data)
    if type_among(IMAGES, data):
        return Image(data)
    if type_among(SOUNDS | VIDEOS, data):
        is_audio = type_among(SOUNDS, data) or recording_kind(data, media_type) is Audio
        return Audio(data) if is_audio else Video(data)
    return Document(data, name=name)


def needs_whole_chain(media: Media) -> bool:
    """Whether every model of a chain must take this. An image or a PDF is left to the first that can, unless by id."""
    return media.file_id is not None or not isinstance(media, Image | PDF)
