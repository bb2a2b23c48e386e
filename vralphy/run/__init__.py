"""What the commands that start a run do: its life cycle, the build and plan loops, single jobs, merges and reverts."""
