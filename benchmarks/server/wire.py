"""HTTP and server-sent events, as bytes."""

import json
from http import HTTPStatus

SSE_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
LAST_CHUNK = b"0\r\n\r\n"


def json_response(status: int, payload: object, headers: str = "") -> bytes:
    body = json.dumps(payload).encode()
    head = (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n{headers}"
        f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


def error_response(status: int, message: str, headers: str = "") -> bytes:
    return json_response(status, {"error": {"message": message, "type": "mock_error"}}, headers)


def data_event(payload: object, end: str = "\n\n") -> str:
    return f"data: {json.dumps(payload, separators=(',', ':'))}{end}"


def named_event(kind: str, **fields: object) -> str:
    return f"event: {kind}\n{data_event({'type': kind, **fields})}"


def chunk(event: str) -> bytes:
    data = event.encode()
    return b"%x\r\n%b\r\n" % (len(data), data)
