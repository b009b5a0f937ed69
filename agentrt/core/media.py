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
"""The size of the largest image or PDF, 64 MiB. A larger one is a `ConfigError`."""
_TOKENS_PER_PICTURE = 1600
_LEAST_TOKENS_PER_PAGE = 258
_PDF_BYTES_PER_PAGE = 64_000  # For a file whose pages cannot be counted, such as an encrypted one.
_MOST_INFLATED = 8 * 2**20  # The most bytes that are decompressed to count one file's pages.
_PAGE = re.compile(rb"/Type\s*/Page\b")
_OBJECT_STREAM = re.compile(rb"/ObjStm.{0,300}?stream\r?\n(.*?)(?:endstream|\Z)", re.DOTALL)


@frozen
class _Media:
    """What `Image` and `PDF` share. Each holds either its bytes or a URL."""

    data: bytes | None = field(default=None, repr=False)
    """The file's bytes, at most 64 MiB, or `None` if it is given by URL."""
    url: str | None = field(default=None, repr=False, kw_only=True)
    """Where the provider can fetch the file, or `None` if its bytes are given."""
    media_type: str | None = field(default=None, kw_only=True)
    """The MIME type, such as `"image/png"`. Unless it is given, it is read from the bytes; a URL then has none."""

    _SIGNATURES: ClassVar[dict[str, tuple[int, bytes]]]
    """By media type: an offset in the file, and the bytes that a file of that type has there."""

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
        """Take a file's bytes, not base64. Raises `ConfigError` if they are too many, or their type cannot be told."""
        return cls(data, media_type=media_type)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], *, media_type: str | None = None) -> Self:
        """Read the file now.

        Its type comes from its content, not its name. Raises `ConfigError` if it cannot be used.
        """
        try:
            with Path(path).expanduser().open("rb") as file:
                return cls(file.read(MAX_MEDIA_BYTES + 1), media_type=media_type)
        except (OSError, ConfigError) as error:
            raise ConfigError(f"cannot use {os.fspath(path)}: {error}") from None

    @classmethod
    def from_url(cls, url: str, *, media_type: str | None = None) -> Self:
        """Refer to a file that the provider will fetch. Any scheme but https, http or gs is a `ConfigError`."""
        return cls(url=url, media_type=media_type)


@frozen
class Image(_Media):
    """A PNG, JPEG, GIF, WebP or HEIC picture, for a prompt or a tool's result.

    Make one with `from_path`, `from_bytes` or `from_url`.
    """

    _SIGNATURES: ClassVar = {
        "image/png": (0, b"\x89PNG"),
        "image/jpeg": (0, b"\xff\xd8\xff"),
        "image/gif": (0, b"GIF8"),
        "image/webp": (8, b"WEBP"),
        "image/heic": (4, b"ftypheic"),
    }
    estimated_tokens: ClassVar[int] = _TOKENS_PER_PICTURE
    """What an estimate of a prompt counts for a picture of any size."""


@frozen
class PDF(_Media):
    """A PDF document, for a prompt or a tool's result. Make one with `from_path`, `from_bytes` or `from_url`."""

    _SIGNATURES: ClassVar = {"application/pdf": (0, b"%PDF")}

    @cached_property
    def pages(self) -> int:
        """The number of pages, guessed from the file's size if they cannot be counted. It is 0 for a URL."""
        data = self.data or b""
        return _pages(data) or len(data) // _PDF_BYTES_PER_PAGE

    @property
    def estimated_tokens(self) -> int:
        """What an estimate of a prompt counts for it: the lowest rate, so that a file which might fit is sent."""
        return 2 * _TOKENS_PER_PICTURE + self.pages * _LEAST_TOKENS_PER_PAGE


def _pages(pdf: bytes) -> int:
    """Count the page objects, in the file itself and in its compressed object streams. 0 if that fails."""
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
"""An attachment in a prompt or in a tool's result."""
