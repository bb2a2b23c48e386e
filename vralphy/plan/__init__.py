"""The plan, and the specs that it is made from."""
