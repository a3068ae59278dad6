"""Decides whether this daemon is the one that acts on the cluster."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from autoscalerd.fleet.fleet import Services
from autoscalerd.fleet.launching import new_token
from autoscalerd.gcs.protocol import Gcs, GcsError
from autoscalerd.leader_election.lease import Lease
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.status import Mode
from autoscalerd.runtime.journal import JournalError, JournalInUse

_PERIOD_S = 1.0
_OTHER_HOLDER = Reason(Code.STANDBY, "another autoscalerd holds this cluster's lease")


class Election:
    """For one Ray cluster. Runs beside the loop, whose polls may outlast a lease."""

    def __init__(
        self, gcs: Gcs, services: Services, fixed_mode: Mode | None, *, follows_a_cluster: bool
    ) -> None:
        self.mode = fixed_mode or Mode.STARTING
        self.obstacle: Reason | None = None
        self.term = 0  # rises each time that we take over from someone, or from nobody
        # No launch or removal until a list covers this moment: others may have acted before it.
        self.catch_up_to: float | None = None
        self._alone = False
        self._gcs = gcs
        self._services = services
        self._lease = Lease(
            gcs, services.clock, new_token(services.rng), follows_a_cluster=follows_a_cluster
        )
        self._journal_id = ""
        self._saw_rival = False

    @property
    def may_act(self) -> bool:
        return self.mode is Mode.ACTIVE and self._lease.is_valid

    @property
    def may_report(self) -> bool:
        return self.may_act or self._alone

    async def run(self, loop_is_live: Callable[[], bool]) -> None:
        while self.mode is not Mode.DRY_RUN:
            # A stalled loop lets the lease lapse, so that a standby takes over.
            if loop_is_live():
                with suppress(GcsError):  # the loop's own reads show it
                    await self._step()
            await asyncio.sleep(_PERIOD_S)

    async def resign(self, *, quiet: bool) -> None:
        await self._lease.release(quiet=quiet and self.catch_up_to is None)

    async def _step(self) -> None:
        if self.mode is Mode.READ_ONLY:
            self._alone = not await self._gcs.someone_else_reports()
            return
        if advice := await self._gcs.find_rival():
            self.mode, self.obstacle = Mode.HELD_BACK, Reason(Code.RIVAL_AUTOSCALER, advice)
            self._saw_rival = True
            return
        if not self._has_journal():
            return
        epoch, was_active = self._lease.epoch, self.mode is Mode.ACTIVE
        caught_up = was_active and self.catch_up_to is None
        await self._lease.step(self._journal_id, caught_up=caught_up)
        if not self._lease.is_mine:
            self.mode, self.obstacle = Mode.STANDBY, _OTHER_HOLDER
        elif self._lease.is_valid and (not was_active or epoch != self._lease.epoch):
            self._begin_term()

    def _begin_term(self) -> None:
        in_doubt = self._lease.in_doubt or self._saw_rival
        self.catch_up_to = self._services.clock.now() if in_doubt else None
        self.mode, self.obstacle, self._saw_rival = Mode.ACTIVE, None, False
        self.term += 1

    def _has_journal(self) -> bool:
        if not self._journal_id:
            journal = self._services.journal
            try:
                if not (identity := journal.note("identity")):
                    journal.write_note("identity", identity := new_token(self._services.rng))
            except JournalError as error:
                if isinstance(error, JournalInUse):
                    self.mode, self.obstacle = Mode.STANDBY, Reason(Code.STANDBY, str(error))
                return False
            self._journal_id = identity
        return True
