"""What a file's bytes tell: its type, and its pages, duration or text. Libraries are imported on first use."""

from __future__ import annotations

import codecs
import io
import re
import struct
import zlib
from collections.abc import Mapping

from agentrt.core.errors import ConfigError

IMAGES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb".{8}WEBP",
    "image/heic": rb".{4}ftypheic",
}
"""By media type, a pattern for how such a file starts."""
PDFS = {"application/pdf": rb"%PDF"}
"""The same for a PDF."""
VIDEOS = {
    "video/mp4": rb".{4}ftyp(iso[m2-9]|mp4[12]|avc1|M4V|dash|MSNV)",
    "video/quicktime": rb".{4}ftypqt",
    "video/3gpp": rb".{4}ftyp3g",
    "video/webm": rb"\x1a\x45\xdf\xa3",
    "video/x-msvideo": rb"RIFF.{4}AVI ",
    "video/mpeg": rb"\x00\x00\x01[\xb3\xba]",
}
"""The same for video."""
SOUNDS = {
    "audio/wav": rb"RIFF.{4}WAVE",
    "audio/mpeg": rb"ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    "audio/aac": rb"\xff[\xf0\xf1\xf8\xf9]",
    "audio/flac": rb"fLaC",
    "audio/ogg": rb"OggS",
    "audio/aiff": rb"FORM.{4}AIF",
    "audio/mp4": rb".{4}ftypM4[AB]",
}
"""The same for files that hold only audio."""

_OFFICE = "application/vnd.openxmlformats-officedocument."
DOCUMENTS = {
    ".txt": "text/plain",
    ".md": "text/markdown",
    ".csv": "text/csv",
    ".json": "application/json",
    ".html": "text/html",
    ".htm": "text/html",
    ".docx": _OFFICE + "wordprocessingml.document",
    ".xlsx": _OFFICE + "spreadsheetml.sheet",
    ".pptx": _OFFICE + "presentationml.presentation",
    ".doc": "application/msword",
    ".xls": "application/vnd.ms-excel",
    ".ppt": "application/vnd.ms-powerpoint",
}
"""The media type of a document, by the ending of its name."""
_MAIN_MEMBERS = {"word/document.xml": ".docx", "xl/workbook.xml": ".xlsx", "ppt/presentation.xml": ".pptx"}
_TEXT_MEMBERS = (
    r"(word/(document|footnotes|endnotes|comments)|xl/(sharedStrings|worksheets/\w+)|ppt/\w*[sS]lides/\w+)\.xml"
)
ZIP = b"PK\x03\x04"
"""How a DOCX, XLSX or PPTX file starts."""
OLD_OFFICE = b"\xd0\xcf\x11\xe0"
"""How a DOC, XLS or PPT file starts, and any Office file with a password."""
_MOST_INFLATED = 8 * 2**20  # The most bytes that are decompressed to measure one file.
_PAGE = rb"/Type\s*/Page\b"
_OBJECT_STREAM = rb"(?s)/ObjStm.{0,300}?stream\r?\n(.*?)(?:endstream|\Z)"


def type_among(signatures: Mapping[str, bytes], data: bytes) -> str | None:
    """The first of these media types that the file starts like."""
    for media_type, signature in signatures.items():
        if re.match(signature, data, re.DOTALL):
            return media_type
    return None


def pages(pdf: bytes) -> int:
    """Count the page objects, in the file itself and in its compressed object streams. 0 if that fails."""
    count = len(re.findall(_PAGE, pdf))
    room = _MOST_INFLATED
    for stream in re.finditer(_OBJECT_STREAM, pdf):
        try:
            objects = zlib.decompressobj().decompress(stream[1], room)
        except zlib.error:
            return 0
        room -= len(objects)
        if room <= 0:
            return 0
        count += len(re.findall(_PAGE, objects))
    return count


def seconds(data: bytes) -> float | None:
    """The duration of audio or video, or `None` if its header does not give one."""
    from tinytag import TinyTag, TinyTagException

    media_type = type_among(SOUNDS | VIDEOS, data)
    if media_type == "video/webm":
        return _webm_seconds(data[:4096])
    # Bare AAC has no header, and that of an MP4 in fragments covers only the first.
    if media_type in (None, "audio/aac") or (data.startswith(b"ftyp", 4) and re.search(rb"(?s)mvex\0\0\0", data)):
        return None
    try:
        header = TinyTag.get(file_obj=io.BytesIO(data), tags=False)
    except (TinyTagException, ValueError):
        return None
    by_size = len(data) * 8 / (header.bitrate * 1000) if header.bitrate else None
    if media_type == "audio/wav":  # One that was written to a pipe has a made-up length in its header.
        return by_size
    if media_type == "audio/mpeg" and by_size:  # Files that were joined keep the header of the first.
        return max(by_size, header.duration or 0)
    return header.duration or None


def _webm_seconds(header: bytes) -> float | None:
    """tinytag does not read WebM. Its `Duration` counts ticks, which are milliseconds in the usual `TimestampScale`."""
    in_milliseconds = b"\x2a\xd7\xb1\x83\x0f\x42\x40" in header
    duration = re.search(rb"(?s)\x44\x89(?:\x88(.{8})|\x84(.{4}))", header)
    if duration is None or not in_milliseconds:
        return None
    ticks: float = struct.unpack(">d", duration[1])[0] if duration[1] else struct.unpack(">f", duration[2])[0]
    return ticks / 1000 if 1 < ticks < 2**32 else None


def plain_text(data: bytes) -> str:
    """The text without a byte-order mark, and with Unix line ends. Raises `ConfigError` if it is not text."""
    encoding = "utf-8-sig"
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except UnicodeDecodeError as error:
        fault = f"byte {error.start} is not {encoding.removesuffix('-sig').upper()}"
    else:
        if "\0" not in text:
            return text
        fault = "it has zero bytes, as a binary file or UTF-16 without a byte-order mark does"
    raise ConfigError(
        f"Document: the content is neither text nor an Office file: {fault}. "
        "Save text as UTF-8, or recode it, as in data.decode('cp1252').encode()"
    )


def office_type(data: bytes) -> str:
    """The media type of a ZIP archive that is an Office file. Raises `ConfigError` for any other."""
    import zipfile

    try:
        members = zipfile.ZipFile(io.BytesIO(data)).namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise ConfigError("Document: the content is a damaged Office file or ZIP archive") from None
    for member, ending in _MAIN_MEMBERS.items():
        if member in members:
            return DOCUMENTS[ending]
    raise ConfigError("Document: the content is a ZIP archive, but not DOCX, XLSX or PPTX")


def office_text(data: bytes) -> tuple[bytes, int]:
    """Roughly the text in an Office file, and how many more bytes of it there may be that were not read."""
    import zipfile

    texts = []
    unread = 0
    room = _MOST_INFLATED
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        for member in archive.infolist():
            if re.fullmatch(_TEXT_MEMBERS, member.filename):
                # Office uses no other method, and zipfile would inflate one without a limit.
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    unread += member.file_size
                    continue
                xml = archive.open(member).read(room)
                room -= len(xml)
                unread += member.file_size - len(xml)
                # A cell may hold only the number of a text that is stored once, so each stands for a few words.
                xml = xml.replace(b't="s">', b">" + b"word " * 4)
                texts.append(re.sub(rb"(?:<[^<>]*+>)++", b" ", xml))
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, OverflowError, RuntimeError):
        return b"", len(data)
    return b"".join(texts), unread
