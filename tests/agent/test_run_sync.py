"""`run_sync` in whole programs, which must exit without a warning."""

import subprocess
import sys
import textwrap

PRELUDE = """
import asyncio, contextvars, json, os, signal, sqlite3, threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
import httpx
from agentrt import Agent
from agentrt.providers import OpenAIChat
from agentrt.testing import ScriptedModel, call

class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        body = json.dumps({"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
    def log_message(self, *_): pass

class Server(ThreadingHTTPServer):
    request_queue_size = 64

def serve():
    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"

def result_of(fn):
    model = ScriptedModel([call(fn.__name__), lambda request: request.messages[-1].text])
    return Agent(model, tools=[fn]).run_sync("Go.").output
"""


def run_program(text):
    command = [sys.executable, "-W", "error", "-c", PRELUDE + textwrap.dedent(text)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.stderr == ""
    assert done.returncode == 0


def test_a_client_and_the_pool_serve_call_after_call_from_any_thread():
    run_program("""
        for client in (httpx.AsyncClient(), None):
            agent = Agent(OpenAIChat("m", base_url=serve(), api_key="key", http_client=client))
            assert [agent.run_sync("Go.").output for _ in range(3)] == ["ok"] * 3
            with ThreadPoolExecutor(8) as threads:
                assert list(threads.map(lambda _: agent.run_sync("Go.").output, range(80))) == ["ok"] * 80
            if client is not None:  # It is the application's, so agentrt does not close it.
                assert result_of(client.aclose) == "null"
    """)


def test_a_tool_keeps_its_client_and_runs_in_the_callers_thread():
    run_program("""
        url = serve()
        client = httpx.AsyncClient()
        database = sqlite3.connect(":memory:")
        async def fetch() -> int:
            database.execute("SELECT 1")
            return (await client.post(url, content=b"{}")).status_code
        assert [result_of(fetch) for _ in range(3)] == ["200"] * 3
        database.close()
    """)


def test_runs_overlap_and_each_has_its_callers_context():
    run_program("""
        user = contextvars.ContextVar("user")
        everyone = asyncio.Barrier(4)
        async def who() -> str:
            await everyone.wait()
            return user.get()
        def ask(name):
            user.set(name)
            return result_of(who)
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(ask, "abcd")) == list("abcd")
    """)


def test_ctrl_c_lets_a_tool_clean_up_and_the_next_call_works():
    run_program("""
        steps = []
        async def slow() -> str:
            try:
                os.kill(os.getpid(), signal.SIGINT)
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0.01)
                steps.append("cleaned")
        try:
            result_of(slow)
        except KeyboardInterrupt:
            steps.append("interrupted")
        assert steps == ["cleaned", "interrupted"]
        assert Agent(ScriptedModel(["ok"])).run_sync("Go.").output == "ok"
    """)


def test_a_sync_tool_and_a_forked_process_can_call_it():
    run_program("""
        def ask() -> str:
            return Agent(ScriptedModel(["ok"])).run_sync("Go.").output
        assert ask() == "ok"
        if os.fork() == 0:
            os._exit(ask() != "ok")
        assert os.wait()[1] == 0
        assert result_of(ask) == "ok"
    """)
