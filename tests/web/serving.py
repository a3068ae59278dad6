"""The real server over a made-up status, and the real commands against it."""

import asyncio
import sys
from contextlib import asynccontextmanager

from typer.testing import CliRunner

from autoscalerd.cli.app import build_app
from autoscalerd.telemetry.metrics import Metrics
from autoscalerd.web.server import serve


@asynccontextmanager
async def serving(source, port=0, ledger=None):
    async with serve(source, Metrics(), "127.0.0.1", port, ledger) as bound:
        yield f"http://127.0.0.1:{bound}"


async def invoke(*arguments):
    """What a command prints. Its UserError is raised here."""
    app = build_app(arguments[:1])
    result = await asyncio.to_thread(CliRunner().invoke, app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@asynccontextmanager
async def command_process(*arguments):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "autoscalerd", *arguments, stdout=pipe, stderr=pipe
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()
