"""The motion route's defaults and limits, and one module of thresholds for each stage.

This package imports only the standard library, so that `viper --help` can show the defaults.
"""

from .analysis import ANALYSIS as ANALYSIS
from .animation import ANIMATION as ANIMATION
from .scene import SCENE as SCENE
from .tracking import ACTIVITY as ACTIVITY
from .tracking import TRACKING as TRACKING

SAM = "sam2.1-hiera-tiny"
AUTOMATIC_FLOOR = 0.0
"""The value of `floor` that keeps the support found in the image."""
FLOOR_LIMITS = (0.0, 1.0)
FPS_LIMITS = (1.0, 120.0)
SPEED_LIMITS = (0.05, 64.0)
STRENGTH_LIMITS = (0.0, 10.0)
