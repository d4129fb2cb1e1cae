"""A Dask cluster whose workers are offerd tasks."""

from offerd_dask.access import OfferdError
from offerd_dask.cluster import OfferdCluster

__all__ = ["OfferdCluster", "OfferdError"]
