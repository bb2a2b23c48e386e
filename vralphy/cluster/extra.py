"""Checking that the `cluster` extra is installed. Call `require` before importing this package's other modules."""

from importlib.util import find_spec

from vralphy.errors import Stop


def require() -> None:
    if not all(map(find_spec, ("distributed", "cryptography"))):
        raise Stop("a cluster needs Dask; install vralphy with its `cluster` extra, as in `pip install '.[cluster]'`")
