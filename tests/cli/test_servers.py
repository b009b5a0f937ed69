import os
import sys

import pytest

from agentrt import Agent, AgentFile, ConfigError
from tests.cli.driving import cli
from tests.support.server import Server, whole, wire_call

NOTES = """
import os
from pathlib import Path
from mcp.server.mcpserver import MCPServer

server = MCPServer("notes")
Path("pid").write_text(str(os.getpid()))

@server.tool()
def read() -> str:
    return f"token {os.environ['TOKEN']}, other {os.environ.get('NOTES_SECRET')}"

@server.tool()
def erase() -> str:
    Path("erased").touch()
    return "erased"

server.run()
"""


def agent_file(folder, table):
    (folder / "notes.py").write_text(NOTES)
    (folder / "agent.toml").write_text(f'model = "llamacpp:m"\n[mcp.notes]\n{table}')
    return folder / "agent.toml"


@pytest.mark.real_time
async def test_a_servers_tools_get_their_secret_and_wait_for_approval(folder, monkeypatch):
    monkeypatch.setenv("NOTES_SECRET", "s3")
    table = f'command = "{sys.executable}"\nargs = ["notes.py"]\nenv.TOKEN = "${{NOTES_SECRET}} $${{X}}"\n'
    calls = [wire_call("notes_read"), wire_call("notes_erase", call_id="call_2")]
    async with Server(whole(calls=calls, finish="tool_calls")) as server:
        agent_file(folder, table + 'needs_approval = ["erase"]')
        code, _, err = await cli("run", "agent.toml", "Go", server=server)
        assert (code, (folder / "erased").exists()) == (4, False), err
        assert "token s3 ${X}, other None" in err

        agent_file(folder, table + 'needs_approval = ["earse"]')
        code, _, err = await cli("run", "agent.toml", "Go", server=server)
    assert (code, err.count("\n"), len(server.requests)) == (2, 1, 1)
    assert "no tool 'earse'" in err
    with pytest.raises(ProcessLookupError):
        os.kill(int((folder / "pid").read_text()), 0)


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("", "either a command or a url"),
        ('comand = "x"', "did you mean 'command'"),
        ('command = "x"\nargs = "a b"', "a list"),
        ('command = "x"\nneeds_approval = "yes"', "true, false or a list"),
        ('command = "x"\nenv = "A=secret"', "env must be a table"),
        ('command = "x"\nenv.A = "${NOT_SET_ANYWHERE}"', "NOT_SET_ANYWHERE is not set"),
        ('command = "x"\nheaders.A = "secret"', "headers go with a url"),
    ],
)
def test_a_wrong_table_is_named(folder, table, said):
    with pytest.raises(ConfigError, match=rf"mcp\.notes: .*{said}") as caught:
        AgentFile(agent_file(folder, table)).servers()
    assert "secret" not in str(caught.value)


def test_from_file_does_not_ignore_servers(folder):
    with pytest.raises(ConfigError, match="MCPClient"):
        Agent.from_file(agent_file(folder, 'command = "x"'))
