"""Wan as a flow-matching model, independent of the library that runs it."""
