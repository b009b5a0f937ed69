"""Images and PDFs in messages. A URL is passed on to the provider and never fetched."""

from __future__ import annotations

import os
import re
import zlib
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self, TypeAlias

from attrs import field, frozen

from agentrt.core.errors import ConfigError

MAX_MEDIA_BYTES = 64 * 2**20
_TOKENS_PER_PICTURE = 1600
_LEAST_TOKENS_PER_PAGE = 258
_PDF_BYTES_PER_PAGE = 64_000  # For a file whose pages cannot be counted, such as an encrypted one.
_MOST_INFLATED = 8 * 2**20  # The most bytes that are decompressed to count one file's pages.
_PAGE = re.compile(rb"/Type\s*/Page\b")
_OBJECT_STREAM = re.compile(rb"/ObjStm.{0,300}?stream\r?\n(.*?)(?:endstream|\Z)", re.DOTALL)


@frozen
class _Media:
    data: bytes | None = field(default=None, repr=False)
    url: str | None = field(default=None, repr=False, kw_only=True)
    media_type: str | None = field(default=None, kw_only=True)

    _SIGNATURES: ClassVar[dict[str, tuple[int, bytes]]]

    def __attrs_post_init__(self) -> None:
        kind = type(self).__name__
        if self.url is not None and self.data is None:
            if not isinstance(self.url, str) or not self.url.lower().startswith(("https://", "http://", "gs://")):
                raise ConfigError(
                    f"{kind}: a URL starts with https://, http:// or gs://; otherwise use from_bytes or from_path"
                )
        elif not isinstance(self.data, bytes) or self.url is not None:
            raise ConfigError(f"{kind} takes bytes; use {kind}.from_path or {kind}.from_url for anything else")
        elif len(self.data) > MAX_MEDIA_BYTES:
            raise ConfigError(f"{kind} is larger than the limit of {MAX_MEDIA_BYTES >> 20} MiB")
        elif self.media_type is None:
            object.__setattr__(self, "media_type", self._type_of(self.data))

    def _type_of(self, data: bytes) -> str:
        for media_type, (offset, signature) in self._SIGNATURES.items():
            if data.startswith(signature, offset):
                return media_type
        known = ", ".join(self._SIGNATURES)
        raise ConfigError(f"{type(self).__name__}: the content is not {known} (decode base64 first)")

    @classmethod
    def from_bytes(cls, data: bytes, *, media_type: str | None = None) -> Self:
        return cls(data, media_type=media_type)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], *, media_type: str | None = None) -> Self:
        """Read the file now. Its type comes from its content, not its name."""
        try:
            with Path(path).expanduser().open("rb") as file:
                return cls(file.read(MAX_MEDIA_BYTES + 1), media_type=media_type)
        except (OSError, ConfigError) as error:
            raise ConfigError(f"cannot use {os.fspath(path)}: {error}") from None

    @classmethod
    def from_url(cls, url: str, *, media_type: str | None = None) -> Self:
        return cls(url=url, media_type=media_type)


@frozen
class Image(_Media):
    _SIGNATURES: ClassVar = {
        "image/png": (0, b"\x89PNG"),
        "image/jpeg": (0, b"\xff\xd8\xff"),
        "image/gif": (0, b"GIF8"),
        "image/webp": (8, b"WEBP"),
        "image/heic": (4, b"ftypheic"),
    }
    estimated_tokens: ClassVar[int] = _TOKENS_PER_PICTURE


@frozen
class PDF(_Media):
    _SIGNATURES: ClassVar = {"application/pdf": (0, b"%PDF")}

    @cached_property
    def pages(self) -> int:
        """For estimates, since hosts charge by the page. It is 0 for a URL."""
        data = self.data or b""
        return _pages(data) or len(data) // _PDF_BYTES_PER_PAGE

    @property
    def estimated_tokens(self) -> int:
        """At the lowest rate, so that a file which might fit a window is sent."""
        return 2 * _TOKENS_PER_PICTURE + self.pages * _LEAST_TOKENS_PER_PAGE


def _pages(pdf: bytes) -> int:
    """A page's entry stands in the file itself, or in one of its compressed streams of objects."""
    pages = len(_PAGE.findall(pdf))
    room = _MOST_INFLATED
    for stream in _OBJECT_STREAM.finditer(pdf):
        try:
            objects = zlib.decompressobj().decompress(stream[1], room)
        except zlib.error:
            return 0
        room -= len(objects)
        if room <= 0:
            return 0
        pages += len(_PAGE.findall(objects))
    return pages


Media: TypeAlias = Image | PDF
