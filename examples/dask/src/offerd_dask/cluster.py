"""The cluster object. Dask's scheduler runs in this process, where nothing can revoke it."""

import asyncio
import getpass
import itertools
import logging
import math
import socket
import sys
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

from dask.utils import parse_bytes, parse_timedelta
from distributed import Scheduler, Security
from distributed.core import Status, rpc
from distributed.deploy import Cluster
from offerd.v1 import common_pb2 as common
from offerd.v1 import framework_pb2 as pb

from offerd_dask.access import Access, OfferdError
from offerd_dask.environment import nanny_variables
from offerd_dask.framework import TERMINAL, Framework

logger = logging.getLogger(__name__)

# Workers are of no use without this process, so they do not wait long for it.
FAILOVER_TIMEOUT = timedelta(minutes=2)
SECONDS_AFTER_FAILURE = 5
SECONDS_TO_EXPLAIN = 15
SECONDS_TO_TEAR_DOWN = 10
STAYING = {common.TASK_STATE_STARTING, common.TASK_STATE_RUNNING}


class OfferdCluster(Cluster):
    """A Dask cluster whose workers are offerd tasks.

    A worker that is revoked, or whose agent drains, hands its results to the others and is
    replaced. Without `image`, this Python must be at the same path on the agents, or be named in
    `python`.

    Parameters
    ----------
    n_workers: how many to start with. `scale` and `adapt` change that.
    role: the role to charge.
    cpus, memory: of one worker. It has a thread for each cpu or part of one.
    borrow: also run workers on the cpus that other tasks leave idle.
    spread: spread the workers over the agents.
    constraints: such as "rack=a".
    grace: how long a revoked worker has to hand its results over.
    host: the name or address by which the agents reach this machine.
    user: the Unix user of the workers, if not the credential's first, or an operator's own.
    image: the container image of the workers. It needs offerd_dask, and the same versions of
        Python and Dask as this process.
    python: the workers' Python, if not this one, or the image's `python3`.
    env: variables for the workers. They outrank those that Dask's nanny would set.
    access: the access file, if not the one that the `offerd` command would use.
    """

    def __init__(
        self,
        n_workers: int = 0,
        *,
        role: str = "",
        cpus: float = 1,
        memory: str | int = "2GiB",
        borrow: bool = False,
        spread: bool = False,
        constraints: Sequence[str] = (),
        grace: str | float = "1m",
        host: str | None = None,
        user: str | None = None,
        image: str | None = None,
        python: str | None = None,
        env: Mapping[str, str] | None = None,
        access: str | Path | None = None,
        name: str = "dask",
        asynchronous: bool = False,
    ) -> None:
        self._access = Access.find(access)
        # In thousandths, but for bytes.
        shape = {"cpus": round(cpus * 1000), "mem": parse_bytes(memory), "ports": 1000}
        own = [common.CLASS_GUARANTEED, common.CLASS_REVOCABLE]
        self._demand = pb.Demand(
            id="workers",
            image=image,
            role=role,
            shape=common.Resources(amounts=shape),
            classes=[*own, common.CLASS_BORROWED] if borrow else own,
            placement=common.Placement(
                strategy=common.STRATEGY_SPREAD if spread else common.STRATEGY_BALANCE,
                constraints=[common.Constraint(rule=rule) for rule in constraints],
            ),
        )
        # Without TLS, whoever reached a port could run code.
        self.security = Security.temporary()
        keys = {
            "OFFERD_DASK_CERTIFICATE": self.security.tls_worker_cert,
            "OFFERD_DASK_KEY": self.security.tls_worker_key,
        }
        python = python or ("python3" if image else sys.executable)
        self._task = pb.TaskSpec(
            skip_entrypoint=bool(image),
            command=[python, "-m", "offerd_dask.worker", str(math.ceil(cpus)), str(shape["mem"])],
            env={**nanny_variables(), **(env or {}), **keys},
            user=user or getpass.getuser(),
            user_is_default=not user,
            grace=timedelta(seconds=parse_timedelta(grace)),
        )
        self._host, self._first_size = host or socket.gethostname(), n_workers
        self._numbers = itertools.count()
        # The names of the workers that are wanted, started or not, oldest first.
        self.workers: list[str] = []

        super().__init__(asynchronous=asynchronous, name=name)
        if not asynchronous:
            self._loop_runner.start()
            self.sync(self._start)

    def scale(self, n: int) -> Any:
        """Grows or shrinks to `n` workers. Those that go hand their results over first."""
        return self.sync(self._scale, n)

    async def scale_down(self, workers: Iterable[str]) -> None:
        """For `adapt`, which chooses the workers."""
        self._drop(set(workers))

    def close(self, timeout: float | None = None) -> Any:
        closing = super().close(timeout)
        if not self.asynchronous:
            self._loop_runner.stop()
        return closing

    def __await__(self) -> Generator[Any, None, Self]:
        if self.status == Status.created:
            yield from self._start().__await__()
        return self

    async def _start(self) -> None:
        self.status = Status.starting
        self.scheduler = await Scheduler(
            host=self._host,
            port=0,
            protocol="tls://",
            security=self.security,
            dashboard_address="127.0.0.1:0",
        )
        arguments = self.security.get_connection_args("client")
        self.scheduler_comm = rpc(self.scheduler.address, connection_args=arguments)
        subscribe = pb.Subscribe(name=self.name, failover_timeout=FAILOVER_TIMEOUT)
        self._framework = Framework(
            self._access, subscribe, self._demand, self._make_task, self._hear
        )
        self._running = asyncio.create_task(self._framework.run())
        ready = asyncio.create_task(self._until_ready())
        await asyncio.wait([self._running, ready], return_when=asyncio.FIRST_COMPLETED)
        if self._running.done():
            ready.cancel()
            await self._close()
            self._running.result()
        self._running.add_done_callback(_report_end)
        await super()._start()
        await self._scale(self._first_size)

    async def _until_ready(self) -> None:
        await self._framework.subscribed.wait()
        # A wrong image should fail the constructor. But there may be no agent yet to look it up.
        with suppress(TimeoutError):
            await asyncio.wait_for(self._framework.has_image.wait(), SECONDS_TO_EXPLAIN)

    async def _close(self) -> None:
        if self.status == Status.closed:
            return
        self.workers = []
        await super()._close()
        # First, so that the workers do not try to hand anything over.
        await self.scheduler.close()
        self._framework.teardown()
        with suppress(OfferdError, TimeoutError):
            await asyncio.wait_for(self._running, SECONDS_TO_TEAR_DOWN)

    async def _scale(self, n: int) -> None:
        if self._running.done():
            self._running.result()
        joined = self.observed
        self._drop(set(sorted(self.workers, key=lambda name: name not in joined)[n:]))
        self._want([self._new_name() for _ in range(n - len(self.workers))])

    def _new_name(self) -> str:
        return f"{self.name}-{next(self._numbers)}"

    def _want(self, names: list[str], after: float = 0) -> None:
        def want_those_left() -> None:
            wanted = set(self.workers)
            self._framework.want([name for name in names if name in wanted])

        self.workers += names
        loop = asyncio.get_running_loop()
        loop.call_later(after, want_those_left)
        if names:
            loop.call_later(SECONDS_TO_EXPLAIN, self._explain)

    def _drop(self, names: set[str]) -> None:
        self.workers = [name for name in self.workers if name not in names]
        self._framework.drop(names)

    def _explain(self) -> None:
        if self.workers and not self.observed:
            self._framework.explain()

    def _make_task(self, name: str, offer: common.Offer) -> pb.TaskSpec:
        task = pb.TaskSpec()
        task.CopyFrom(self._task)
        task.command.extend([name, offer.host, self.scheduler.address])
        return task

    def _hear(self, update: pb.TaskUpdate) -> None:
        """Replaces a worker as soon as it is known to be going."""
        status = update.status
        if update.name not in self.workers or (status.state in STAYING and not update.draining):
            return
        was_revoked = status.state == common.TASK_STATE_REVOKED
        is_fault = status.state in TERMINAL and not was_revoked
        is_fault &= status.reason != common.REASON_OFFER_GONE
        why = status.message or common.TaskState.Name(status.state)
        if is_fault:
            logger.warning(
                "%s has ended (%s): see `offerd task logs %s`", update.name, why, update.task_id
            )
        if status.state == common.TASK_STATE_STOPPING:
            self.workers.remove(update.name)
        else:
            self._drop({update.name})
        self._want([self._new_name()], after=SECONDS_AFTER_FAILURE if is_fault else 0)


def _report_end(running: asyncio.Task[None]) -> None:
    if not running.cancelled() and (error := running.exception()):
        logger.error("the cluster can have no more workers: %s", error)
