"""Why a model cannot have a hosted tool. A tool is declared with all of its options, or not at all."""

from __future__ import annotations

from attrs import asdict

from agentrt.core.hosted import Hosted
from agentrt.core.hosted_tools import FileSearch, HostedTool
from agentrt.core.request import Request
from agentrt.providers.hosted_forms import WEB, stores_of
from agentrt.providers.profile import Profile
from agentrt.providers.reasoning import level_for, reasoning_for

_MOST_PASSAGES = 50
_WEB_NAMES = ("websearch", "googlesearch", "openrouter:websearch")
_FETCH_NAMES = ("webfetch", "urlcontext", "openrouter:webfetch")


def lack_of(tool: Hosted, request: Request, profile: Profile) -> str | None:
    """The reason, or `None` if the model can have the tool beside everything else in the request."""
    if lack := _lack_among_hosted(tool, request, profile):
        return lack
    if profile.hosted_with_functions and profile.dialect != "anthropic":
        return None
    # The fallback of a tool that the host runs is not offered, so it is not in the way.
    unneeded = [each.fallback for each in request.hosted_tools if not _lack_among_hosted(each, request, profile)]
    names = [each.name for each in request.tools if not any(each is fallback for fallback in unneeded)]
    if names and not profile.hosted_with_functions:
        return f"it takes no hosted tool beside a function, such as {names[0]}"
    own_name = tool.spec.get("name") if isinstance(tool, HostedTool) else tool.kind
    if own_name in names:
        return f"the host calls it {own_name}, which is also the name of a function"
    return None


def _lack_among_hosted(tool: Hosted, request: Request, profile: Profile) -> str | None:
    if lack := _lack_alone(tool, profile):
        return lack
    others = [each for each in request.hosted_tools if each is not tool]
    if isinstance(tool, HostedTool):
        return _way_round(tool, others, profile)
    declared = [each for each in others if not _lack_alone(each, profile)]
    if profile.dialect != "responses" or profile.hosted_form == "openrouter":
        return None
    is_minimal = level_for(reasoning_for(request, profile), profile) == "minimal"
    if is_minimal and profile.hosted_form == "usual" and tool.kind in (*WEB, "image_generation"):
        return "it does not take that tool at its minimal effort, which is also what thinking=False gives it"
    if tool.most_uses and any(each.kind not in WEB for each in declared):
        return "it has one bound for all of its hosted tools, so it takes max_uses only if they are web tools"
    search = next((each for each in others if each.kind == "web_search"), None)
    if tool.kind == "web_fetch" and search is not None:
        if search.restrictions != tool.restrictions or _lack_among_hosted(search, request, profile):
            return "it fetches through its search, so it must be able to have the WebSearch, with the same domains"
    return None


def _lack_alone(tool: Hosted, profile: Profile) -> str | None:
    if isinstance(tool, HostedTool):
        if tool.dialect != profile.dialect:
            return f"the tool is written for the {tool.dialect} dialect, and the model speaks {profile.dialect}"
        return None
    if tool.kind not in profile.hosted_tools:
        return f"its profile has no {tool.kind} among its hosted_tools"
    for option, value in asdict(tool, recurse=False).items():
        is_optional = option not in ("fallback", "stores")
        if is_optional and value is not None and f"{tool.kind}.{option}" not in profile.hosted_tools:
            return f"its {tool.kind} does not take {option}"
    for option, domains in tool.restrictions.items():
        if profile.most_domains is not None and len(domains) > profile.most_domains:
            return f"it takes at most {profile.most_domains} {option}"
    if isinstance(tool, FileSearch):
        if not stores_of(tool, profile):
            return "none of the stores is its host's; Gemini's start with fileSearchStores/, and OpenAI's do not"
        if profile.dialect == "responses" and (tool.max_results or 0) > _MOST_PASSAGES:
            return f"it takes no max_results over {_MOST_PASSAGES}"
    return None


def _way_round(tool: HostedTool, others: list[Hosted], profile: Profile) -> str | None:
    """A second declaration of a web tool would get round the restrictions of the first."""
    names = [str(name).lower().replace("_", "") for name in (tool.spec.get("type"), *tool.spec)]
    searches = any(name.startswith(_WEB_NAMES) for name in names)
    fetches = any(name.startswith(_FETCH_NAMES) for name in names)
    if searches and profile.dialect == "responses" and profile.hosted_form != "openrouter":
        fetches = True
    for other in others:
        if (searches and other.kind == "web_search") or (fetches and other.kind == "web_fetch"):
            return f"it declares the same tool as {type(other).__name__}"
    return None
