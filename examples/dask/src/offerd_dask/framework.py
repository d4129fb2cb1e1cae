"""The framework protocol, for named tasks of one shape. It knows nothing of Dask.

This is the file to copy for a framework in another language. It follows the head of
framework.proto, step by step.
"""

import asyncio
import itertools
import logging
import random
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

import grpc
from offerd.v1 import common_pb2 as common
from offerd.v1 import framework_pb2 as pb
from offerd.v1.framework_pb2_grpc import FrameworkServiceStub

from offerd_dask.access import Access, OfferdError

logger = logging.getLogger(__name__)

TERMINAL = {
    common.TASK_STATE_FINISHED,
    common.TASK_STATE_FAILED,
    common.TASK_STATE_KILLED,
    common.TASK_STATE_REVOKED,
    common.TASK_STATE_LOST,
    common.TASK_STATE_NEVER_STARTED,
}
# The master's own refusals. Any other end of a stream is the network's, or passes.
FINAL = {
    grpc.StatusCode.ABORTED,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.UNAUTHENTICATED,
}
FIRST_ATTEMPTS = 5
# So that a batch stays far below 4 MiB.
CALLS_PER_BATCH = 8


@dataclass
class Launch:
    """What it takes to ask after a launch on a later stream."""

    name: str
    term: int
    agent: str
    task_id: str = ""
    doomed: bool = False


class Framework:
    """Runs a task for each name that is wanted. Use it from one event loop."""

    def __init__(
        self,
        access: Access,
        subscribe: pb.Subscribe,
        demand: pb.Demand,
        make_task: Callable[[str, common.Offer], pb.TaskSpec],
        on_update: Callable[[pb.TaskUpdate], None],
    ) -> None:
        self.subscribed, self.has_image = asyncio.Event(), asyncio.Event()
        if not demand.image or "@" in demand.image:
            self.has_image.set()
        self._access, self._subscribe, self._demand = access, subscribe, demand
        self._make_task, self._on_update = make_task, on_update
        self._term = 0
        self._is_leaving = False
        self._failure = ""
        self._waiting: list[str] = []
        self._launches: dict[int, Launch] = {}
        self._launch_ids = itertools.count(1)
        # These three are of the present stream, and are lost with it.
        self._calls: asyncio.Queue[pb.FrameworkCall] = asyncio.Queue()
        self._launched = 0
        self._unlisted: set[int] = set()

    def want(self, names: list[str]) -> None:
        self._waiting += names
        self._state_demand()

    def drop(self, names: set[str]) -> None:
        """Those that run get SIGTERM, and have their grace."""
        self._waiting = [name for name in self._waiting if name not in names]
        self._state_demand()
        for launch in self._launches.values():
            if launch.name in names:
                launch.doomed = True
                self._kill(launch)

    def explain(self) -> None:
        """Logs why tasks are waiting, if any are."""
        if self._waiting:
            self._send(explain=pb.Explain(demand_id=self._demand.id))

    def teardown(self) -> None:
        """Kills every task, and then `run` returns."""
        self._is_leaving = True
        self._send(teardown=pb.Teardown())

    async def run(self) -> None:
        await self._stay_subscribed()
        if self._failure:
            raise OfferdError(self._failure)

    async def _stay_subscribed(self) -> None:
        for attempt in itertools.count():
            try:
                async with self._access.channel(attempt) as channel:
                    if await self._follow(channel, attempt):
                        return
            except grpc.aio.AioRpcError as error:
                if self._is_leaving and error.code() == grpc.StatusCode.NOT_FOUND:
                    return
                never_met = not self.subscribed.is_set() and attempt >= FIRST_ATTEMPTS
                if error.code() in FINAL or never_met:
                    raise OfferdError(error.details()) from None
                logger.info("lost the master: %s", error.details())
            await asyncio.sleep(random.uniform(0.2, 1))

    async def _follow(self, channel: grpc.aio.Channel, attempt: int) -> bool:
        """One stream. Returns whether the framework has been torn down."""
        self._calls, self._launched, self._unlisted = asyncio.Queue(), 0, set(self._launches)
        self._subscribe.attempt = attempt
        self._send(subscribe=self._subscribe)
        self._state_demand()
        if self._is_leaving:
            self.teardown()
        async for batch in FrameworkServiceStub(channel).Subscribe(_batches(self._calls)):
            for event in batch.events:
                if event.HasField("subscribed") and event.subscribed.term < self._term:
                    return False
                self._hear(event)
        return self._is_leaving

    def _hear(self, event: pb.FrameworkEvent) -> None:
        match event.WhichOneof("event"):
            case "subscribed":
                self._term = event.subscribed.term
                self._subscribe.framework_id = event.subscribed.framework_id
                self._subscribe.incarnation = event.subscribed.incarnation
            case "synced":
                self._reconcile()
                self.subscribed.set()
            case "offers":
                for offer in event.offers.offers:
                    self._answer(offer)
            case "update":
                self._update(event.update)
            case "image_lookup":
                self._take_lookup(event.image_lookup)
            case "waiting":
                logger.warning("%s", event.waiting.summary)

    def _take_lookup(self, lookup: pb.ImageLookup) -> None:
        if lookup.failure:
            self._fail(lookup.failure)
        else:
            # From now on it states the digest, so the tasks stay alike if the tag moves.
            self._demand.image = lookup.image
            self.has_image.set()

    def _fail(self, why: str) -> None:
        if not self._is_leaving:
            self._failure = why
            self.teardown()

    def _answer(self, offer: common.Offer) -> None:
        names, self._waiting = self._waiting[: offer.slots], self._waiting[offer.slots :]
        if not names:
            self._send(decline=pb.Decline(offer_ids=[offer.id]))
            return
        accept = pb.Accept(offer_ids=[offer.id])
        for name in names:
            launch_id, task = next(self._launch_ids), self._make_task(name, offer)
            task.name, task.image = name, self._demand.image
            accept.launches.add(launch_id=launch_id, demand_id=self._demand.id, task=task)
            self._launches[launch_id] = Launch(name, self._term, offer.agent)
        self._launched += len(names)
        self._send(accept=accept)

    def _update(self, update: pb.TaskUpdate) -> None:
        self._unlisted.discard(update.launch_id)
        has_ended = update.status.state in TERMINAL
        # An end can come twice.
        if launch := self._launches.get(update.launch_id):
            launch.task_id = update.task_id
            if has_ended:
                del self._launches[update.launch_id]
            elif launch.doomed and update.status.state != common.TASK_STATE_STOPPING:
                self._kill(launch)
            self._on_update(update)
        if update.status.reason == common.REASON_BAD_IMAGE:
            self._fail(update.status.message)
        if has_ended:
            self._send(acknowledge=pb.Acknowledge(task_id=update.task_id))

    def _reconcile(self) -> None:
        for launch_id in self._unlisted:
            launch = self._launches[launch_id]
            question = pb.Reconcile(
                launch_id=launch_id,
                term=launch.term,
                agent=launch.agent,
                task_id=launch.task_id,
                name=launch.name,
            )
            self._send(reconcile=question)

    def _kill(self, launch: Launch) -> None:
        """Until the task's id is known, that is left to its first update."""
        if launch.task_id:
            self._send(kill=pb.Kill(task_id=launch.task_id))

    def _state_demand(self) -> None:
        self._demand.count = self._launched + len(self._waiting)
        self._send(set_demand=self._demand)

    def _send(self, **call: Any) -> None:
        self._calls.put_nowait(pb.FrameworkCall(**call))


async def _batches(calls: asyncio.Queue[pb.FrameworkCall]) -> AsyncIterator[pb.FrameworkCalls]:
    while True:
        batch = [await calls.get()]
        while not calls.empty() and len(batch) < CALLS_PER_BATCH:
            batch.append(calls.get_nowait())
        yield pb.FrameworkCalls(calls=batch)
