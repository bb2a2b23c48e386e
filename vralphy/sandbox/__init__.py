"""What an engine, the gate or a hook may write, read and inherit."""
