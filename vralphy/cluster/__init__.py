"""Engine calls and gate runs on other machines. Dask carries the bytes, and decides nothing."""
