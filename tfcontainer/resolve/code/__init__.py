"""Reads a project's `.py` files, notebooks and README, and never runs them."""
