"""A run: its life cycle, and the scheduler that takes each task through attempt, judge and land."""
