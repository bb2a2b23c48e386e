"""Taking one job from its first attempt to its commit."""
