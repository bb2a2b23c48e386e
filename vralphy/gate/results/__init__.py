"""Each test's id and outcome, from a gate command that stays as the user wrote it."""
