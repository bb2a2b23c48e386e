"""What a green gate cannot show: that the tests prove a task, and that none was weakened."""
