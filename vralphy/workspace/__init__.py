"""The private checkouts in which engines work: finding their work, saving it, and recovering it after a crash."""
