"""Running engine calls and gates on other machines.

The coordinator is the vralphy process on the user's machine, and makes every decision. On each worker it has a session:
a process that runs its jobs. Dask only carries bytes between the two.
"""
