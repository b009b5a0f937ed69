"""A real Ollama on a free loopback port, serving the demo's model. All that it writes stays in one folder."""

import socket
import subprocess
import time
from contextlib import contextmanager

from local_model.process import running

from tests.support.programs import require

NAME = "granite"
START_TIMEOUT_S = 60

# Ollama does not read the Jinja template in a GGUF file. This is the same prompt format as a Go template.
# Ollama learns how a call starts from the first text under `if .ToolCalls`.
TEMPLATE = """
{{- if or .System .Tools }}<|start_of_role|>system<|end_of_role|>{{ .System }}
{{- if .Tools }}

You are a helpful assistant with access to the following tools. You may call one or more tools to assist with the \
user query.

You are provided with function signatures within <tools></tools> XML tags:
<tools>
{{- range .Tools }}
{{ json . }}
{{- end }}
</tools>

For each tool call, return a json object with function name and arguments within <tool_call></tool_call> XML tags:
<tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call>.
{{- end }}<|end_of_text|>
{{ end }}
{{- range .Messages }}
{{- if eq .Role "user" }}<|start_of_role|>user<|end_of_role|>{{ .Content }}<|end_of_text|>
{{ else if eq .Role "assistant" }}<|start_of_role|>assistant<|end_of_role|>{{ .Content }}
{{- if .ToolCalls }}
{{- range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>
{{- end }}
{{- end }}<|end_of_text|>
{{ else if eq .Role "tool" }}<|start_of_role|>user<|end_of_role|>
<tool_response>
{{ .Content }}
</tool_response><|end_of_text|>
{{ end }}
{{- end }}<|start_of_role|>assistant<|end_of_role|>"""


@contextmanager
def ollama_server(home, weights, window):
    """Yield the address of a server whose model `NAME` is made from the GGUF file `weights`."""
    program = require("ollama")
    port = free_port()
    environment = {
        "HOME": str(home),
        "OLLAMA_MODELS": str(home / "models"),
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_CONTEXT_LENGTH": str(window),
    }
    log = home / "log"
    with (
        log.open("wb") as output,
        running([program, "serve"], env=environment, stdout=output, stderr=subprocess.STDOUT) as server,
    ):
        wait_until_listening(server, port, log)
        create_model(program, environment, home / "Modelfile", weights)
        yield f"http://127.0.0.1:{port}"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until_listening(server, port, log):
    deadline = time.monotonic() + START_TIMEOUT_S
    while True:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        assert server.poll() is None, log.read_text()
        assert time.monotonic() < deadline, log.read_text()
        time.sleep(0.05)


def create_model(program, environment, modelfile, weights):
    lines = [
        f'FROM "{weights}"',
        f'TEMPLATE """{TEMPLATE}"""',
        "PARAMETER num_thread 1",  # Threads wait on each other, so one that has no core stalls them all.
        "PARAMETER top_k 1",  # For repeatable replies. A temperature set here does not hold for Chat Completions.
    ]
    modelfile.write_text("\n".join(lines))
    command = [program, "create", NAME, "--file", str(modelfile)]
    created = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=START_TIMEOUT_S)
    assert created.returncode == 0, created.stderr
