"""Rendering: the guide video with its masks and tracks, and the images that the nodes show."""
