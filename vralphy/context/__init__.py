"""The parts that every run works with, and how they are put together."""
