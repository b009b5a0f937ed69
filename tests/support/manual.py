"""Follow a page of the manual as its reader would: save its files in a folder, and type its commands."""

import asyncio
import os
import re
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
PATIENCE_S = 240


def blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def files(page):
    """The page's programs by name. A Python block is one if its first line is a comment with a file's name."""
    return {name[1]: block for block in blocks(page) if (name := re.match(r"# (\w+\.py)\n", block))}


def session(page):
    """Each command of the page's `console` blocks, with the output that the page shows for it."""
    steps = re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.MULTILINE)[1:]
    return [tuple(step.split("\n", 1)) for step in steps]


class Terminal:
    """A shell in a folder that holds the page's files. The page's ports, 8000 and up, are replaced by free ones."""

    def __init__(self, page, folder, **variables):
        self.page = page
        self.folder = folder
        # Each port is held until its server starts, so that nothing else takes it meanwhile.
        self.holders = {port: socket.create_server(("127.0.0.1", 0)) for port in ("8000", "8001", "8002")}
        self.ports = {port: holder.getsockname()[1] for port, holder in self.holders.items()}
        self.processes = []
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.environment = {"PATH": path, "HOME": str(folder), "PYTHONPATH": str(ROOT), **variables}
        for name, text in files(page).items():
            (folder / name).write_text(text)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        for holder in self.holders.values():
            holder.close()
        for process in self.processes:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            await process.wait()

    async def run(self, command, status=0):
        """What the command prints. It must end with this status."""
        process = await self._start(command, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.PIPE)
        output, errors = await asyncio.wait_for(process.communicate(), PATIENCE_S)
        assert process.returncode == status, f"{command}\n{output.decode()}{errors.decode()}"
        return output.decode().replace("\r\n", "\n")

    async def serve(self, command):
        """Start a uvicorn command that ends in `&`, and give its process once it says that it is up."""
        port = re.search(r"--port (\d+)", command)[1]
        log = self.folder / f"server-{port}.log"
        self.holders[port].close()
        with log.open("w") as output:
            process = await self._start("exec " + command.removesuffix("&"), stdout=output, stderr=output)
        async with asyncio.timeout(PATIENCE_S):
            while "Uvicorn running on" not in log.read_text():
                assert process.returncode is None, log.read_text()
                await asyncio.sleep(0.05)
        return process

    async def follow_the_page(self):
        """Type every command, and give the output of each one that is not a server."""
        outputs = []
        for command, _ in session(self.page):
            if command.endswith("&"):
                await self.serve(command)
            else:
                outputs.append(await self.run(command))
        return outputs

    async def _start(self, command, **pipes):
        command = re.sub(r"\b800[0-2]\b", lambda port: str(self.ports[port[0]]), command)
        process = await asyncio.create_subprocess_shell(
            command,
            cwd=self.folder,
            env=self.environment,
            stdin=asyncio.subprocess.DEVNULL,
            start_new_session=True,
            **pipes,
        )
        self.processes.append(process)
        return process
