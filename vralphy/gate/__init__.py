"""What decides green or red: the commands and the guards."""
