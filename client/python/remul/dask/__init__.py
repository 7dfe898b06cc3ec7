"""Dask on remul servers: a blocked product over several daemons."""

from remul.dask._graph import matmul

__all__ = ["matmul"]
