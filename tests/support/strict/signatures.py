"""The opaque strings with which hosts seal their reasoning.

A strict host's signature says who issued it and for what, so a host can check one without keeping any state.
"""

import base64
import hashlib
import json
from typing import NamedTuple

_MARK = b"sealed"  # Six bytes, so it is the same eight characters at the start of any base64 string.


class Seal(NamedTuple):
    issuer: str
    model: str
    digest: str


def sign(issuer, model, bound_to=None):
    return base64.b64encode(_MARK + json.dumps([issuer, model, digest(bound_to)]).encode()).decode()


def read(signature):
    """`None` for a signature that no strict host made, such as one in a recording. Those cannot be checked."""
    if not signature or not signature.startswith(base64.b64encode(_MARK).decode()):
        return None
    return Seal(*json.loads(base64.urlsafe_b64decode(signature).removeprefix(_MARK)))


def is_foreign(signature, issuer):
    seal = read(signature)
    return seal is not None and seal.issuer != issuer


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
