"""vralphy's private checkouts, and the packages and copies that they need."""
