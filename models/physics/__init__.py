"""Encodes a reference clip as physics tokens, or describes it in text."""
