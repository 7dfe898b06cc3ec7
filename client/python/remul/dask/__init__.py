"""Dask on remul servers: a blocked product, and an index in shards, over several daemons."""

from remul.dask._graph import matmul
from remul.dask._shards import ShardedIndex

__all__ = ["ShardedIndex", "matmul"]
