"""Download the model's weights and tokenizer from Hugging Face."""

import sys
from pathlib import Path
from typing import Any

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
from tqdm import tqdm

from .cache import Unavailable

REPO = "ibm-granite/granite-4.0-350m"
WEIGHTS = "model.safetensors"
SMALL_FILES = ("config.json", "tokenizer.json", "chat_template.jinja")
ANSWER_TIMEOUT_S = 20


class Progress(tqdm):
    """Unlike the hub's own bar, this one shows in a log or a pipe too."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options | {"disable": False, "mininterval": 0.1 if sys.stderr.isatty() else 5})


def download_model(folder: Path) -> Path:
    print(f"Downloading {REPO} (about 700 MB, once) ...", file=sys.stderr)
    try:
        # One request with no retries comes first, so that being offline is reported at once.
        get_hf_file_metadata(hf_hub_url(REPO, WEIGHTS), token=False, timeout=ANSWER_TIMEOUT_S)
        for name in (*SMALL_FILES, WEIGHTS):
            hf_hub_download(REPO, name, local_dir=folder, token=False, tqdm_class=Progress)
    except Exception as error:
        if not _is_download_failure(error):
            raise
        raise Unavailable(f"Could not download {REPO} from huggingface.co: {error}") from error
    return folder


def _is_download_failure(error: Exception) -> bool:
    """True for the network's and the hub's errors; false for a full disk, a read-only folder or a bug."""
    if isinstance(error, OSError):
        return error.errno is None  # the hub's errors are OSErrors that no system call raised
    # Matched by name, since the hub's HTTP library differs between its versions.
    return any(cls.__name__ in {"HTTPError", "XetDownloadError"} for cls in type(error).__mro__)
