"""Fits physics tokens to a few clips through a frozen Wan, with no MLLM and no adapter."""
