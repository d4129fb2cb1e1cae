"""Adds up squares on a Dask cluster. Usage: dask_job.py scale|adapt

Half of the work is done at once, and the rest when there is a file `go`.
"""

import sys
import time
from pathlib import Path

from distributed import Client, wait
from offerd_dask import OfferdCluster

folder = Path.cwd()


def until(name):
    while not (folder / name).exists():
        time.sleep(0.05)


def squares(part):
    with open(folder / "marks", "a") as marks:
        print(part, file=marks)
    time.sleep(0.2)
    return sum(n * n for n in range(part * 2500, (part + 1) * 2500))


def late_squares(part):
    until("go")
    return sum(n * n for n in range(part * 2500, (part + 1) * 2500))


cluster = OfferdCluster(role="science", cpus=1, memory="1GiB", host="127.0.0.1")
with cluster, Client(cluster) as client:
    if sys.argv[1] == "scale":
        cluster.scale(4)
        client.wait_for_workers(4)
    else:
        cluster.adapt(minimum=0, maximum=3, interval="200ms", target_duration="1s")
    early = client.map(squares, range(20))
    wait(early)
    late = client.map(late_squares, range(20, 40))
    print("midway", flush=True)
    print(client.submit(sum, early + late).result(), flush=True)
    del early, late
    if sys.argv[1] == "scale":
        cluster.scale(1)
    until("end")
