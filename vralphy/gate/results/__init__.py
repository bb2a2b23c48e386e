"""Getting each test's id and outcome out of a gate command, without changing the command that the user wrote."""
