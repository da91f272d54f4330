"""Saved files: the container, the schema of what it holds, and migrations of older versions."""
