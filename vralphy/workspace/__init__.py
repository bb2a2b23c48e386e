"""The private checkouts in which a run works, and the run's tip, which it delivers to the user's branch."""
