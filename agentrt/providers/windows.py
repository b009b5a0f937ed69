"""Asking a local server for the window that it serves a model with. That is often far less than the model's own."""

from __future__ import annotations

from typing import Any

from agentrt.providers.counts import count
from agentrt.providers.ollama import GetJson, loaded_window


async def served_window(host: str | None, name: str, get_json: GetJson) -> int | None:
    """The window in tokens, or `None` if the server does not say. One of no known kind is asked in every way."""
    ways = [_WAYS[host]] if host in _WAYS else _WAYS.values()
    for way in ways:
        if window := await way(name, get_json):
            return window
    return None


async def _of_llama_server(name: str, get_json: GetJson) -> int | None:
    properties = await get_json("/props")
    settings = properties.get("default_generation_settings") if isinstance(properties, dict) else None
    if window := count(settings, "n_ctx"):
        return window
    # As a router of several models, it has no window of its own.
    return count(_listed(name, await get_json("/v1/models")).get("meta"), "n_ctx")


async def _of_ollama(name: str, get_json: GetJson) -> int | None:
    return loaded_window(name, await get_json("/api/ps"))


async def _of_vllm(name: str, get_json: GetJson) -> int | None:
    return count(_listed(name, await get_json("/v1/models")), "max_model_len")


async def _of_lm_studio(name: str, get_json: GetJson) -> int | None:
    return count(_listed(name, await get_json("/api/v0/models")), "loaded_context_length")


def _listed(name: str, listing: Any) -> dict[str, Any]:
    """The model's entry in a list of OpenAI's form, or an empty one."""
    models = listing.get("data") if isinstance(listing, dict) else None
    if not isinstance(models, list):
        return {}
    return next((model for model in models if isinstance(model, dict) and model.get("id") == name), {})


_WAYS = {"llamacpp": _of_llama_server, "ollama": _of_ollama, "vllm": _of_vllm, "lmstudio": _of_lm_studio}
