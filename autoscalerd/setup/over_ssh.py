"""Sets a machine up over SSH, as Ray's cluster file describes."""

import asyncio
import time
from collections.abc import Callable, Sequence

import asyncssh

from autoscalerd.config.settings import NodeTypeSettings, Settings
from autoscalerd.model import tags as tag
from autoscalerd.model.policy import TypeFacts
from autoscalerd.setup.hashes import LaunchHasher, RuntimeHashes, runtime_hashes
from autoscalerd.setup.mounts import mounts_of
from autoscalerd.setup.protocol import Head, Machine, SetupFailed
from autoscalerd.setup.recipe import Recipe
from autoscalerd.setup.redaction import Redactor
from autoscalerd.setup.shell import Step, in_plain_shell
from autoscalerd.setup.ssh import Login, Outcome, describe_error, run_step

SSH_WAIT_S = 900.0
_FIRST_RETRY_S = 0.25
_LONGEST_RETRY_S = 3.0
_HASHES_KEPT_S = 10.0
_SHOWN_LINES = 15
_SHOWN_CHARACTERS = 1500
# Some images accept a login early, and answer every command with a request to wait.
_PROBE = Step("waiting for SSH", in_plain_shell("true"))


class SshSetup:
    logs_in = True

    def __init__(self, settings: Settings, head: Head, token: str | None) -> None:
        self._settings = settings
        self._head = head
        self._token = token
        self._login = Login(settings)
        self._hasher = LaunchHasher(settings)
        self._hashing = asyncio.Lock()
        self._hashes: tuple[float, RuntimeHashes] | None = None

    def launch_hashes(self, node_type: NodeTypeSettings, facts: TypeFacts) -> tuple[str, ...]:
        return self._hasher.hashes(node_type)

    def user_data(self, node_type: NodeTypeSettings, facts: TypeFacts) -> str:
        return ""

    async def run(self, machine: Machine, progress: Callable[[str], None]) -> tag.Tags:
        session = _Session(self._login, machine.ip, progress, self._redactor(machine.node_type))
        try:
            await session.open()
            hashes = await self._current_hashes()
            recipe = Recipe(
                self._settings,
                self._head,
                self._token,
                machine.node_type,
                machine.facts,
                machine.instance_id,
                await asyncio.to_thread(mounts_of, self._settings),
            )
            matches = machine.tags.get(tag.RUNTIME_HASH) in hashes.runtime
            if not matches or not await session.passes(recipe.is_set_up(receipt_required=False)):
                steps = recipe.set_up()
            elif machine.tags.get(tag.MOUNTS_HASH) in hashes.contents:
                steps = recipe.resume()
            else:
                steps = recipe.copy_files() + recipe.resume()
            await session.run_all(steps + recipe.start_ray())
        finally:
            session.close()
        return hashes.as_tags()

    async def _current_hashes(self) -> RuntimeHashes:
        """Machines that boot together share one reading of the files."""
        async with self._hashing:
            if self._hashes is None or time.monotonic() - self._hashes[0] > _HASHES_KEPT_S:
                try:
                    hashes = await asyncio.to_thread(runtime_hashes, self._settings)
                except OSError as error:
                    raise SetupFailed(f"a file to copy cannot be read: {error}") from error
                self._hashes = (time.monotonic(), hashes)
            return self._hashes[1]

    def _redactor(self, node_type: NodeTypeSettings) -> Redactor:
        commands = (
            *node_type.initialization_commands,
            *node_type.docker.run_options,
            *node_type.docker.worker_run_options,
            *node_type.worker_setup_commands,
            *self._settings.worker_start_ray_commands,
        )
        return Redactor(commands, [self._token or ""])


class _Session:
    def __init__(
        self, login: Login, ip: str, progress: Callable[[str], None], redact: Redactor
    ) -> None:
        self._login = login
        self._ip = ip
        self._progress = progress
        self._redact = redact
        self._connection: asyncssh.SSHClientConnection | None = None

    async def open(self) -> asyncssh.SSHClientConnection:
        """Even a refused key is tried again, since a booting machine may not have it yet."""
        deadline, delay = time.monotonic() + SSH_WAIT_S, _FIRST_RETRY_S
        self._progress(_PROBE.name)
        while True:
            try:
                self._connection = await self._login.connect(self._ip)
                outcome = await run_step(self._connection, _PROBE)
                if outcome.status == 0:
                    return self._connection
                cause = self._end_of(outcome.output)
            except (OSError, asyncssh.Error) as error:
                cause = describe_error(error)
            self.close()
            if time.monotonic() > deadline:
                raise SetupFailed(f"no SSH login at {self._ip} in {SSH_WAIT_S:g} s: {cause}")
            self._progress(f"{_PROBE.name} ({cause})")
            await asyncio.sleep(delay)
            delay = min(2 * delay, _LONGEST_RETRY_S)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    async def passes(self, step: Step) -> bool:
        return (await self._run(step)).status == 0

    async def run_all(self, steps: Sequence[Step]) -> None:
        for step in steps:
            outcome = await self._run(step)
            if outcome.status:
                ending = f"exited with {outcome.status}" if outcome.status > 0 else "was killed"
                raise self._failure(step, ending, outcome.output)
            if step.then_log_in_again:
                self.close()

    async def _run(self, step: Step) -> Outcome:
        connection = self._connection or await self.open()
        self._progress(step.name)
        try:
            return await run_step(connection, step)
        except (OSError, asyncssh.Error) as error:
            raise self._failure(step, f"was cut off ({describe_error(error)})") from error

    def _failure(self, step: Step, ending: str, output: str = "") -> SetupFailed:
        command = self._redact(step.shown).strip()[:_SHOWN_CHARACTERS]
        heading = ": ".join(filter(None, [f"{step.name} {ending}", command]))
        return SetupFailed(f"{heading}\n{self._end_of(output)}".strip())

    def _end_of(self, output: str) -> str:
        """Secrets are hidden before the cut, which could leave half of one."""
        lines = [line for line in self._redact(output).splitlines() if line.strip()]
        return "\n".join(lines[-_SHOWN_LINES:])[-_SHOWN_CHARACTERS:]
