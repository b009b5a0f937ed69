"""Install llama-server from conda-forge, with no conda on the machine."""

import asyncio
import shutil
import subprocess
import sys

from rattler import Client, Gateway, VirtualPackage, install, solve
from rattler.exceptions import GatewayError, InstallerError
from rattler.networking import RetryMiddleware

from .cache import Cache, Unavailable

SPEC = "llama.cpp" if sys.platform == "darwin" else "llama.cpp * cpu*"
INDEX_TIMEOUT_S = 120
PACKAGES_TIMEOUT_S = 1800


def install_server(cache: Cache) -> None:
    cache.installed.unlink(missing_ok=True)
    shutil.rmtree(cache.prefix, ignore_errors=True)
    try:
        asyncio.run(_install(cache))
    except (GatewayError, InstallerError, TimeoutError) as error:
        if not _is_download_failure(error):
            raise
        raise Unavailable(f"Could not download llama.cpp from conda-forge: {str(error) or 'timed out'}") from error
    check = subprocess.run([cache.server, "--version"], capture_output=True, text=True, errors="replace")
    if check.returncode:
        raise RuntimeError(f"llama-server does not run on this machine (status {check.returncode}):\n{check.stderr}")
    cache.installed.touch()


async def _install(cache: Cache) -> None:
    print("Looking up llama.cpp on conda-forge ...", file=sys.stderr)
    client = Client([RetryMiddleware(2)])
    gateway = Gateway(cache.scratch / "index", client=client, show_progress=True)
    async with asyncio.timeout(INDEX_TIMEOUT_S):
        records = await solve(["conda-forge"], [SPEC], gateway=gateway, virtual_packages=VirtualPackage.detect())
    megabytes = sum(record.size or 0 for record in records) // 10**6
    print(f"Installing llama-server ({len(records)} packages, {megabytes} MB, once) ...", file=sys.stderr)
    async with asyncio.timeout(PACKAGES_TIMEOUT_S):
        await install(records, cache.prefix, cache_dir=cache.scratch / "packages", client=client)


def _is_download_failure(error: Exception) -> bool:
    """rattler raises the same types for the network and for the disk, so only the message tells them apart."""
    message = str(error).lower()
    if any(cause in message for cause in ("no space left", "quota exceeded", "permission denied", "read-only")):
        return False
    return not isinstance(error, InstallerError) or "failed to fetch" in message
