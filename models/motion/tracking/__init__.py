"""From a clip to the masks of its moving objects, without the camera's motion."""
