"""Adds up squares on Dask workers that run in an image. Usage: dask_image.py IMAGE"""

import sys

from distributed import Client
from offerd_dask import OfferdCluster


def squares(part):
    return sum(n * n for n in range(part * 2500, (part + 1) * 2500))


cluster = OfferdCluster(2, memory="1GiB", host="127.0.0.1", image=sys.argv[1])
with cluster, Client(cluster) as client:
    print(client.submit(sum, client.map(squares, range(40))).result())
