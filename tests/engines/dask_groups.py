"""Groups pairs of words on three workers. Prints the number of groups, and some variables."""

import itertools
import os

import dask.bag
from distributed import Client
from offerd_dask import OfferdCluster

NAMES = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_"]

pairs = list(itertools.combinations(["ant", "bee", "cat", "dog", "eel"], 2)) * 60
cluster = OfferdCluster(3, cpus=1, memory="1GiB", host="127.0.0.1", env={"MKL_NUM_THREADS": "3"})
with cluster, Client(cluster) as client:
    client.wait_for_workers(3)
    bag = dask.bag.from_sequence(pairs, npartitions=12)
    print(bag.groupby(frozenset, shuffle="tasks").count().compute(), "groups")
    print(*client.submit(lambda: [os.environ.get(name) for name in NAMES]).result())
