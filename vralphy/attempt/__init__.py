"""One try at a task: call the engine, collect its changes, apply the guards. Plain data in and out."""
