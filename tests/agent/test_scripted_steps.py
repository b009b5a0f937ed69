"""A step that `ScriptedModel` cannot play is refused with advice."""

import pytest

from agentrt import Agent, ConfigError
from agentrt.testing import ScriptedModel


async def test_a_value_given_as_a_typed_answer_is_told_to_be_json_text():
    agent = Agent(ScriptedModel([{"copies": 2}]), output_type=dict[str, int])
    with pytest.raises(ConfigError, match="for a typed answer, give its JSON as text"):
        await agent.run("Count them.")
