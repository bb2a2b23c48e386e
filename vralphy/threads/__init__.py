"""Steps in worktrees of their own, and getting their work onto the branch."""
