import os
import subprocess
import sys
from zoneinfo import ZoneInfo

import attrs
import pytest

from agentrt import (
    Agent,
    AgentConfig,
    ConfigError,
    Effort,
    FallbackPolicy,
    Prices,
    ResponseFormat,
    Rewrite,
    RunPolicy,
    providers,
)
from agentrt.testing import ScriptedModel

CONFIG = AgentConfig(
    system_prompt='Café "x"\nline', effort=Effort.XHIGH, thinking=False, max_cost_usd=0.5, timezone="Europe/Oslo"
)
POLICY = RunPolicy(
    limits={"max_model_calls": 3},
    unknown_tool=Rewrite("search"),
    invalid_args="Normalize",
    retry={"retry_on": [503, 429], "jitter": False},
    fallback=FallbackPolicy(["ollama:m"]),
    default_response_format=ResponseFormat.json_schema({"type": "object", "properties": {"a": {"const": None}}}),
    capture={"tool_io": True},
)
FILE = '''model = "ollama:qwen3:8b"

[config]
system_prompt = """Sois bref,
s'il te plaît."""
effort = "high"

[policy.limits]
max_tool_calls = 5
'''


def test_the_fields_and_their_defaults():
    assert AgentConfig().to_dict() == {
        **dict.fromkeys("system_prompt system_prompt_file max_tokens effort thinking timezone".split()),
        **dict.fromkeys("max_output_tokens max_cost_usd compact_at_tokens".split()),
        **dict.fromkeys("cache_prompt force_final_answer compact_validate loop_guard boredom".split(), True),
        **{"max_turns": 40, "compact_keep_recent": 6, "step_escalation": False},  # noqa: PIE800
        "cache_lifetime": "5m",
    }
    assert len(attrs.fields(RunPolicy)) == 10


@pytest.mark.parametrize("settings", [CONFIG, POLICY, AgentConfig(), RunPolicy()])
@pytest.mark.parametrize("form", ["dict", "json", "toml"])
def test_settings_survive_each_form_and_compare_by_value(settings, form):
    copy = getattr(type(settings), f"from_{form}")(getattr(settings, f"to_{form}")())
    assert copy == settings and hash(copy) == hash(settings)


def test_only_a_models_name_is_dumped():
    models = [
        providers.model("groq:a", api_key="SECRET"),
        providers.OpenAIChat("b", base_url="http://127.0.0.1", api_key="SECRET"),
    ]
    assert RunPolicy(fallback=FallbackPolicy(models)).to_dict()["fallback"] == {"models": ["groq:a", "b"]}
    with pytest.raises(ConfigError, match="retry_on"):
        RunPolicy(retry={"retry_on": lambda error: True}).to_json()


@pytest.mark.parametrize("saved", [FILE, "\ufeff" + FILE, FILE.replace("\n", "\r\n"), FILE.replace("high", "High")])
def test_a_file_as_people_save_it(tmp_path, saved):
    (tmp_path / "agent.toml").write_bytes(saved.encode())
    agent = Agent.from_file(tmp_path / "agent.toml")
    assert agent.config == AgentConfig(system_prompt="Sois bref,\ns'il te plaît.", effort=Effort.HIGH)
    assert (agent.model.name, agent.policy.limits.max_tool_calls) == ("qwen3:8b", 5)


async def test_a_prompt_file_wins_is_relative_to_the_settings_and_is_read_once(tmp_path):
    (tmp_path / "prompt.md").write_bytes("\ufeffÉcris\r\nbien.".encode())
    (tmp_path / "agent.json").write_text('{"config": {"system_prompt": "Loses.", "system_prompt_file": "prompt.md"}}')
    agent = Agent.from_file(tmp_path / "agent.json", model=(model := ScriptedModel(["x"])), clock=None)
    assert agent.config.resolve_system_prompt() == "Écris\nbien."
    (tmp_path / "prompt.md").unlink()
    await agent.run("go", config={"max_turns": 3})
    assert model.requests[0].system == "Écris\nbien."


def test_a_files_model_may_have_options(tmp_path):
    (tmp_path / "a.toml").write_text(
        '[model]\nname = "vllm:m"\ncontext_window = 4096\nprices = {input = 1, output = 2}'
    )
    model = Agent.from_file(tmp_path / "a.toml").model
    assert (model.context_window, model.prices) == (4096, Prices(1, 2))


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (FILE.replace("effort", "efort"), "'efort'; did you mean 'effort'"),
        (FILE.replace("high", "hihg"), "effort must be one of high,"),
        (FILE.replace("= 5", '= "5"'), "max_tool_calls must be a whole number"),
        (FILE.replace("[config]", "[confg]"), "did you mean 'config'"),
        (FILE.replace('effort = "high"', 'timezone = "Europe/Olso"'), "timezone.*'Europe/Oslo'"),
        (FILE.replace('effort = "high"', 'timezone = "new york"'), "'America/New_York'"),
        (FILE.replace('effort = "high"', 'timezone = "../../etc/passwd"'), "timezone"),
        (FILE.replace('effort = "high"', 'system_prompt_file = "none.md"'), r"system_prompt_file: .*none\.md"),
        (FILE.replace('effort = "high"', "max_cost_usd = 1"), "max_cost_usd needs the prices of qwen3:8b"),
        (FILE.replace('"high"', "high"), "not valid TOML.*line 6"),
        ("[config]", "names no model"),
        ('[model]\nname = "vllm:m"\napi_key = "k"', "environment variable"),
        (FILE.encode("utf-16"), "not UTF-8"),
        (FILE.encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_wrong_file_names_itself_the_key_and_the_nearest_value(tmp_path, content, says):
    (tmp_path / "agent.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(ConfigError, match=rf"agent\.toml: .*{says}"):
        Agent.from_file(tmp_path / "agent.toml")


def test_a_repeated_json_key_is_refused():
    with pytest.raises(ConfigError, match="twice"):
        AgentConfig.from_json('{"max_turns": 1, "max_turns": 2}')


@pytest.mark.parametrize(("machine", "zone"), [("Asia/Tokyo", "Asia/Tokyo"), ("XYZ-3", "XYZ")])
def test_the_zone_is_the_setting_or_else_the_machines(machine, zone):
    assert CONFIG.zone() == ZoneInfo("Europe/Oslo")
    command = [sys.executable, "-c", "import agentrt; print(agentrt.AgentConfig().zone())"]
    assert subprocess.check_output(command, env={**os.environ, "TZ": machine}, text=True).strip() == zone


def test_a_model_is_not_saved_under_a_name_that_means_another_dialect():
    models = [providers.OpenAIResponses("m", api_key="k"), providers.OpenAIChat("m", api_key="k")]
    assert RunPolicy(fallback=FallbackPolicy(models)).to_dict()["fallback"] == {"models": ["openai:m", "m"]}


def test_a_name_that_is_like_no_other_gets_the_list_and_no_guess():
    with pytest.raises(ConfigError, match=r"no setting 'message_history'\. It has .*conversation"):
        Agent(ScriptedModel([])).stream("go", message_history=[])
