"""The logic of commands such as `init`, `doctor` and `retry`. Their options and printing are in `vralphy.cli`."""
