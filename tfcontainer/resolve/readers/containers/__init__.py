"""Reads the recipes of other containers, for what they install. Nothing in one is ever run."""
