"""Checking the product against its specs.

A review reads the code and suggests faults. Then an engine writes scenarios, which are scripts that use the product.
Where a criterion has scenarios, they decide whether it is met.
"""
