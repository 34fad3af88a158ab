"""Simulated pairs of clips that share only their physics. This file has no imports, so `viper --help` can use it."""

EVENT_NAMES = ("bounce", "slide", "roll", "topple", "collide", "soft", "cloth")
DEFAULT_PIXELS = 448 * 256
PIXEL_LIMITS = (32 * 32, 1280 * 720)
MAX_PAIRS = 100_000
SETTINGS_FILE = "simulation.json"
"""Stores a directory's settings, and marks its clips as simulated."""
