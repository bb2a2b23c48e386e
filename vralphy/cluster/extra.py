"""The check for the optional packages, which comes before any other module here is imported."""

from importlib.util import find_spec

from vralphy.errors import Stop


def require() -> None:
    if not all(map(find_spec, ("distributed", "cryptography"))):
        raise Stop("a cluster needs Dask; install vralphy with its `cluster` extra, as in `pip install '.[cluster]'`")
