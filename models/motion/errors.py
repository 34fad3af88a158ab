"""The refusal of a clip that is readable but has no measurable motion, and its usual remedies."""

from ..errors import ViperError

DESCRIBE_REMEDY = "DescribePhysics (`viper describe`) carries such events in words."
MASK_REMEDY = "To choose the object, connect a mask; or cut the clip to the event with Trim Video."


class NoMotionError(ViperError):
    """The clip shows nothing whose motion can be measured. The first sentence names the cause."""


class SelectionError(NoMotionError):
    """The user's clicks leave no object to track."""


class BreakageError(NoMotionError):
    """The object splits or shatters."""
