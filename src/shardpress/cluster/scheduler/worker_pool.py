"""The workers of a cluster: which of them can do our work."""

import asyncio
import time
from collections.abc import Awaitable, Coroutine
from contextlib import suppress
from typing import Any

from distributed import Scheduler

from shardpress.cluster.identity import find_mismatch
from shardpress.cluster.messages import Reply
from shardpress.cluster.scheduler.event_log import EventLog
from shardpress.cluster.scheduler.pool_worker import REMOVAL_SECONDS, Member, WorkerLostError
from shardpress.cluster.scheduler.submitter import Submitter
from shardpress.cluster.worker import plugin as worker
from shardpress.display import one_line
from shardpress.errors import CancelledError, ClusterError, DeviceError, PoisonedDeviceError, StorageError

REGISTER_SECONDS = 10.0
RECHECK_SECONDS = 1.0  # Dask does not tell plugins when a paused worker resumes
STOP_SECONDS = 5.0


class WorkerPool:
    def __init__(self, scheduler: Scheduler, event_log: EventLog) -> None:
        self.members: dict[str, Member] = {}
        self._scheduler, self._event_log = scheduler, event_log
        self._chores: set[asyncio.Task[Any]] = set()
        self._change: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.submitter = Submitter(scheduler)
        for address in scheduler.workers:
            self.add(address)

    async def close(self) -> None:
        for chore in list(self._chores):
            chore.cancel()
        await self.submitter.close()

    def add(self, address: str) -> None:
        if address not in self.members and address in self._scheduler.workers:
            self.members[address] = Member(self._scheduler.workers[address], self._scheduler.rpc(address))
            self.in_background(self._register(self.members[address]))

    def remove(self, address: str) -> None:
        if member := self.members.pop(address, None):
            member.gone.set_result(None)
            self._announce_change()

    def in_background(self, chore: Coroutine[Any, Any, Any]) -> None:
        task = asyncio.ensure_future(chore)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)

    async def changed(self, *others: asyncio.Future[Any]) -> None:
        """Wait a moment at most, until the workers change or one of the others is done."""
        await asyncio.wait([self._change, *others], timeout=RECHECK_SECONDS, return_when=asyncio.FIRST_COMPLETED)

    async def settled(self) -> list[Member]:
        """All members, once it is known what the new ones can do."""
        await self.submitter.client()
        deadline = time.monotonic() + REGISTER_SECONDS
        while time.monotonic() < deadline and any(map(_is_new, self.members.values())):
            await self.changed()
        return list(self.members.values())

    def usable(self, device: str) -> list[Member]:
        """The least busy first. Raises if there are workers, and none of them will ever do."""
        members = list(self.members.values())
        if members and all(member.problem and not member.is_restarting for member in members):
            raise (ClusterError if members[0].mismatch else DeviceError)(f"{members[0]} {members[0].problem}")
        able = sorted((member for member in members if member.lanes(device)), key=lambda member: member.load)
        return [member for member in able if not member.is_taken] or able

    def has_better_than(self, member: Member, device: str) -> bool:
        is_held_up = member.is_taken or not member.lanes(device)
        return is_held_up and any(other.lanes(device) and not other.is_taken for other in self.members.values())

    async def require_shared_files(self, members: list[Member], paths: dict[str, str]) -> None:
        """`paths` maps each path to look for to the one that it stands for."""
        answers = await _all_answers([member.ask("first_unseen", list(paths)) for member in members])
        for member, path in zip(members, answers, strict=True):
            if path:
                rule = "workers must have the client's files, under the same paths"
                raise StorageError(f"{member} cannot see {paths[path]!r}; {rule}")

    async def stop(self, job_id: str, members: set[Member]) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(_all_answers([member.ask("stop", job_id) for member in members]), STOP_SECONDS)

    async def raise_if_lost(self, member: Member, reply: Reply, *, was_cancelled: bool) -> None:
        """Some errors are the worker's and not the job's."""
        if isinstance(reply.error, CancelledError) and not was_cancelled:
            await asyncio.wait([member.gone], timeout=REMOVAL_SECONDS)
            raise WorkerLostError(f"{member} is closing", is_crash=False)
        if not isinstance(reply.error, PoisonedDeviceError):
            return
        if not member.failure:
            member.is_restarting = bool(member.state.nanny)
            cure = "is being restarted" if member.is_restarting else "must be restarted, and has no nanny to do it"
            member.failure = f"{cure}: {reply.error}"
            self._event_log.note_error(f"worker {member.name}", member.failure)
            if member.is_restarting:
                self.in_background(self._restart(member))
        raise WorkerLostError(f"{member} {member.failure}")

    async def _register(self, member: Member) -> None:
        async def run_there(function: Any, *arguments: object) -> Any:
            answers = await (await self.submitter.client()).run(function, *arguments, workers=[member.address])
            return answers[member.address]

        while not (member.profile or member.problem or member.gone.done()):
            try:
                if mismatch := await find_mismatch(run_there):
                    member.mismatch = f"{mismatch}; install the scheduler's there and restart it"
                else:
                    member.profile = await run_there(worker.register)
            except OSError:
                await asyncio.sleep(RECHECK_SECONDS)
            except Exception as error:
                member.mismatch = f"cannot run shardpress: {one_line(error)}"
        if member.mismatch:
            self._event_log.note_error(f"worker {member.name}", member.mismatch)
        self._announce_change()

    async def _restart(self, member: Member) -> None:
        with suppress(Exception):  # if its nanny is gone too, so is the worker
            await (await self.submitter.client()).restart_workers([member.address], raise_for_error=False)

    def _announce_change(self) -> None:
        self._change.set_result(None)
        self._change = asyncio.get_running_loop().create_future()


def _is_new(member: Member) -> bool:
    return not (member.profile or member.problem) and time.monotonic() < member.joined + REGISTER_SECONDS


async def _all_answers(questions: list[Awaitable[Any]]) -> list[Any]:
    """None from a worker that is lost."""

    async def answer(question: Awaitable[Any]) -> Any:
        with suppress(WorkerLostError):
            return await question

    return await asyncio.gather(*map(answer, questions))
