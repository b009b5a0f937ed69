"""Hosted tools as each host wants them declared. `hosted_lacks` has already refused what a host cannot take."""

from __future__ import annotations

from typing import Any, NamedTuple

from agentrt._util.jsonio import dumps
from agentrt.core.hosted import Hosted
from agentrt.core.hosted_tools import CodeExecution, FileSearch, HostedTool, ImageGeneration, WebSearch
from agentrt.core.request import Request
from agentrt.providers.answers import is_typed
from agentrt.providers.body import Body
from agentrt.providers.profile import Profile
from agentrt.providers.target import Json

WEB = ("web_search", "web_fetch")
"""The kinds of tool that reach the web."""

_SIZES = {"1:1": "1024x1024", "3:2": "1536x1024", "2:3": "1024x1536"}
_GROQ_NAMES = {"web_search": "web_search", "web_fetch": "visit_website", "code_execution": "code_interpreter"}
_BETAS = {"web_fetch_20250910": "web-fetch-2025-09-10", "advisor_20260301": "advisor-tool-2026-03-01"}


class _Draft(NamedTuple):
    """A request's body while its hosted tools are added to it."""

    request: Request
    profile: Profile
    settings: Json
    tools: list[Json]


def add_hosted_tools(request: Request, profile: Profile, settings: Json, arrays: dict[str, Body]) -> None:
    """Add the request's hosted tools to a body that has its functions. It changes `settings` and `arrays` in place."""
    draft = _draft(request, profile, settings)
    # Gemini's "no tools" is about functions only.
    honours_none = profile.disables_tools and profile.dialect != "gemini"
    if not draft.tools or (request.tool_choice == "none" and not honours_none):
        return
    # They follow the functions, so that a budget's changing bound leaves those in the prompt cache.
    declared = b",".join(map(dumps, draft.tools))
    arrays["tools"] = [*arrays["tools"], b",", declared] if "tools" in arrays else [declared]
    if request.tool_choice == "auto" or profile.dialect == "gemini":
        return
    if profile.dialect == "anthropic":
        settings["tool_choice"] = {"type": "none" if request.tool_choice == "none" else "any"}
    else:
        settings["tool_choice"] = request.tool_choice


def anthropic_betas(request: Request, profile: Profile) -> list[str]:
    """The features that the request's hosted tools need in `anthropic-beta`."""
    versions = [str(tool.get("type")) for tool in _draft(request, profile, {}).tools]
    return [_BETAS[version] for version in versions if version in _BETAS]


def stores_of(tool: FileSearch, profile: Profile) -> list[str]:
    """Those of the tool's stores that belong to this model's host."""
    is_gemini = profile.dialect == "gemini"
    return [store for store in tool.stores if store.startswith("fileSearchStores/") == is_gemini]


def _draft(request: Request, profile: Profile, settings: Json) -> _Draft:
    draft = _Draft(request, profile, settings, [])
    declare = _FORMS.get(profile.hosted_form) or _FORMS[profile.dialect]
    for tool in request.hosted_tools:
        if isinstance(tool, HostedTool):
            draft.tools.append(dict(tool.spec))
        else:
            declare(tool, draft)
    return draft


def _given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value}


def _least(*bounds: int | None) -> int | None:
    return min(filter(None, bounds), default=None)


def _location(tool: Hosted) -> Json | None:
    if isinstance(tool, WebSearch) and tool.user_location:
        return {"type": "approximate", **tool.user_location}
    return None


def _domains(tool: Hosted, allowed: str, blocked: str) -> Json:
    """The tool's list of domains, under the host's name for it."""
    names = {"allowed_domains": allowed, "blocked_domains": blocked}
    return {names[option]: domains for option, domains in tool.restrictions.items()}


def _max_uses(tool: Hosted, request: Request) -> int | None:
    """For a host with a bound on each tool: the tool's own, within its share of the budget's. No share is under 1."""
    left = request.most_searches
    if left is None:
        return tool.most_uses
    others = [each for each in request.hosted_tools if each.kind in WEB and each is not tool]
    if others:
        half = left // 2 if tool.kind == "web_fetch" else left - left // 2
        left = max(1, half, left - (others[0].most_uses or left))
    return _least(tool.most_uses, left)


def _anthropic(tool: Hosted, draft: _Draft) -> None:
    if isinstance(tool, CodeExecution):
        draft.tools.append({"type": f"code_execution_{draft.profile.code_tool_version}", "name": tool.kind})
        return
    # Later versions pass the results through code, which loses the citations, and Vertex has only the first.
    version = "web_search_20250305" if isinstance(tool, WebSearch) else "web_fetch_20250910"
    options = _given(max_uses=_max_uses(tool, draft.request), user_location=_location(tool), **tool.restrictions)
    # Citations are refused beside a response format, and would put their markup in the final-answer tool's values.
    if tool.kind == "web_fetch" and not is_typed(draft.request):
        options["citations"] = {"enabled": True}
    draft.tools.append({"type": version, "name": tool.kind, **options})


def _responses(tool: Hosted, draft: _Draft) -> None:
    settings = draft.settings
    # Nothing is stored on the server, so the next request has only the results that are asked for here.
    if isinstance(tool, CodeExecution):
        draft.tools.append({"type": "code_interpreter", "container": {"type": "auto"}})
        settings.setdefault("include", []).append("code_interpreter_call.outputs")
    elif isinstance(tool, FileSearch):
        options = _given(vector_store_ids=stores_of(tool, draft.profile), max_num_results=tool.max_results)
        draft.tools.append({"type": "file_search", **options})
        settings.setdefault("include", []).append("file_search_call.results")
    elif isinstance(tool, ImageGeneration):
        draft.tools.append({"type": "image_generation", **_given(size=_SIZES.get(tool.aspect_ratio or ""))})
    elif not _search_covers(tool, draft.request):
        draft.tools.append({"type": "web_search", **_given(filters=tool.restrictions, user_location=_location(tool))})
    if bound := _least(settings.get("max_tool_calls"), tool.most_uses, draft.request.most_searches):
        settings["max_tool_calls"] = bound


def _search_covers(tool: Hosted, request: Request) -> bool:
    """In Responses one declaration both searches and fetches."""
    return tool.kind == "web_fetch" and any(each.kind == "web_search" for each in request.hosted_tools)


def _xai(tool: Hosted, draft: _Draft) -> None:
    if isinstance(tool, CodeExecution):
        draft.tools.append({"type": "code_interpreter"})
    elif not _search_covers(tool, draft.request):
        filters = _domains(tool, "allowed_domains", "excluded_domains")
        draft.tools.append({"type": "web_search", **_given(filters=filters)})


def _gemini(tool: Hosted, draft: _Draft) -> None:
    if isinstance(tool, ImageGeneration):
        may_run = draft.request.tool_choice != "none"
        config = draft.settings.setdefault("generationConfig", {})
        config["responseModalities"] = ["TEXT", "IMAGE"] if may_run else ["TEXT"]
        if may_run and tool.aspect_ratio:
            config["imageConfig"] = {"aspectRatio": tool.aspect_ratio}
        return
    if isinstance(tool, FileSearch):
        options = _given(fileSearchStoreNames=stores_of(tool, draft.profile), topK=tool.max_results)
        draft.tools.append({"fileSearch": options})
    elif isinstance(tool, WebSearch):
        draft.tools.append({"googleSearch": _given(excludeDomains=tool.blocked_domains)})
    elif isinstance(tool, CodeExecution):
        draft.tools.append({"codeExecution": {}})
    else:
        draft.tools.append({"urlContext": {}})


def _chat(tool: Hosted, draft: _Draft) -> None:
    """A search model searches for every reply, and cannot be told not to."""
    options = draft.settings["web_search_options"] = {}
    if isinstance(tool, WebSearch) and tool.user_location:
        options["user_location"] = {"type": "approximate", "approximate": tool.user_location}


def _openrouter(tool: Hosted, draft: _Draft) -> None:
    is_search = isinstance(tool, WebSearch)
    parameters = _domains(tool, "allowed_domains", "excluded_domains" if is_search else "blocked_domains")
    if parameters or tool.most_uses:
        # By default the model's own vendor does the work, and some vendors ignore a restriction without a word.
        parameters["engine"] = "exa"
    parameters |= _given(max_uses=_max_uses(tool, draft.request), user_location=_location(tool))
    draft.tools.append({"type": f"openrouter:{tool.kind}", **_given(parameters=parameters)})


def _groq(tool: Hosted, draft: _Draft) -> None:
    """Compound has all of its tools unless it is given a list, and a visit to a page ignores a search's domains."""
    custom = draft.settings.setdefault("compound_custom", {"tools": {"enabled_tools": []}})
    if draft.request.tool_choice != "none":
        custom["tools"]["enabled_tools"].append(_GROQ_NAMES[tool.kind])
    if domains := _domains(tool, "include_domains", "exclude_domains"):
        draft.settings["search_settings"] = domains


_FORMS = {
    "anthropic": _anthropic,
    "responses": _responses,
    "gemini": _gemini,
    "chat": _chat,
    "xai": _xai,
    "openrouter": _openrouter,
    "groq": _groq,
}
