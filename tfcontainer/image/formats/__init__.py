"""Writes a table of files as a SIF, a folder or a Docker image, from segments."""
