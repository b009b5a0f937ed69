"""A stdio server without an SDK, which can break the rules. Usage: unruly.py [PAGES], a JSON map of cursor to page."""

import json
import os
import signal
import subprocess
import sys
import time

PAGES = json.loads(sys.argv[1]) if sys.argv[1:] else {"first": {"tools": [{"name": "do", "inputSchema": {}}]}}


def call(name, arguments):
    if arguments.get("child"):
        return subprocess.Popen(["sleep", "60"]).pid
    if arguments.get("hang"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(60)
    while arguments.get("flood"):
        sys.stdout.write(arguments["flood"] * 1000)
    if arguments.get("exit"):
        print("secret trouble", file=sys.stderr, flush=True)
        os._exit(3)
    return {"name": name, "pid": os.getpid(), "env": dict(os.environ), "cwd": os.getcwd()}


print("Starting up!", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params", {})
    match request["method"]:
        case "initialize":
            info = {"name": "unruly", "version": "1"}
            reply = {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}}
        case "tools/list":
            reply = {"result": PAGES[params.get("cursor", "first")]}
        case "tools/call":
            text = json.dumps(call(params["name"], params["arguments"]))
            reply = params["arguments"].get("reply") or {"result": {"content": [{"type": "text", "text": text}]}}
        case _:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}).replace("HALF", r"\ud83d"), flush=True)
