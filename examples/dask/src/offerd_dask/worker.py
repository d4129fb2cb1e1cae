"""A Dask worker as an offerd task. On SIGTERM it hands its results to the others, and exits."""

import asyncio
import os
import signal
import sys

from distributed import Security, Worker
from distributed.core import Status

SECONDS_TO_JOIN = 60


async def work(threads: str, memory: str, name: str, host: str, scheduler: str) -> None:
    certificate, key = os.environ.pop("OFFERD_DASK_CERTIFICATE"), os.environ.pop("OFFERD_DASK_KEY")
    security = Security(
        require_encryption=True,
        tls_ca_file=certificate,
        tls_worker_cert=certificate,
        tls_worker_key=key,
    )
    async with Worker(
        scheduler,
        name=name,
        nthreads=int(threads),
        memory_limit=int(memory),
        host=host,
        port=int(os.environ["OFFERD_PORTS"]),
        security=security,
        dashboard_address="127.0.0.1:0",
        local_directory=os.environ["OFFERD_SANDBOX"],
        death_timeout=SECONDS_TO_JOIN,
    ) as worker:
        told = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, told.set)
        ends = [asyncio.create_task(end) for end in (told.wait(), worker.finished())]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        if worker.status in (Status.running, Status.paused):
            await worker.close_gracefully(reason="offerd-revoked")


if __name__ == "__main__":
    asyncio.run(work(*sys.argv[1:]))
