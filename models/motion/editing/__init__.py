"""The user's corrections to the tracking and the scene: the JSON of `points` and `scene`, and how it is applied."""
