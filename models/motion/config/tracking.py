"""The thresholds of the tracking stage, each with its unit."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ActivityConfig:
    """Thresholds for finding when a clip changes. A level is 1/255 of a colour channel's range."""

    thumbnail_pixels: int = 192 * 108
    """The area at which frames are compared, in pixels."""
    noise_level: int = 12
    """A smaller difference between frames is noise, in levels."""
    min_changed_pixels: int = 3
    """Fewer changed pixels of a thumbnail are noise."""
    grid_size: int = 8
    """Cells along each side of the grid on which changes and features are counted."""
    camera_cell_fraction: float = 0.25
    """Changes in a larger fraction of the cells may come from the camera's motion."""
    cut_fraction: float = 0.2
    """A cut changes at least this fraction of the pixels."""
    spike_ratio: float = 3.0
    """A cut changes this many times more than the frames around it, and a duplicate frame this many times less."""
    sample_interval: float = 0.25
    """Seconds between the frames that the search for the event reads."""
    max_pause: float = 0.8
    """A longer time without change ends an event, in seconds."""
    baseline_quantile: float = 0.7
    """The quantile over time of a cell's changes that counts as its constant motion, such as a fan's."""
    min_activity_ratio: float = 0.1
    """A frame is active above this fraction of the strongest activity and of the constant motion."""
    max_activity_fraction: float = 0.01
    """Activity saturates at this fraction of the pixels, so that a passer-by does not outweigh a small object."""
    sparse_fraction: float = 1 / 3
    """The MLLM reads only the event if a smaller fraction of the clip's duration is active."""


@dataclass(frozen=True)
class TrackingConfig:
    """Limits and thresholds of tracking. A diameter is that of a disc with the object's area."""

    max_objects: int = 8
    max_whole_clip_duration: float = 12.0
    """Of a longer clip, only the strongest event is tracked, in seconds."""
    max_event_duration: float = 120.0
    """In seconds of the clip."""
    frame_pixels: int = 960 * 540
    """The largest area of a tracked frame, in pixels."""
    frame_budget: int = 360
    """The frames of `frame_pixels` that are held in memory. More frames are held at a smaller size."""
    frame_rates: tuple[float, float] = (12.0, 60.0)
    """The lowest rate to which a long event is subsampled, and the highest that is read, in frames per second."""
    min_frames: int = 5
    """The fewest frames that make a shot or a track."""
    detection_pixels: int = 480 * 270
    """The area at which the camera and moving regions are found, in pixels."""
    camera_tolerance: float = 1.0
    """The largest error of a feature that follows the camera, in pixels at `detection_pixels`."""
    min_feature_spread: float = 0.2
    """Features with a smaller standard deviation, as a fraction of the frame's side, may all be on one object."""
    static_camera_ratio: float = 0.8
    """The camera is static if that explains this fraction of the cells that a moving camera explains."""
    keyframe_drift: float = 0.15
    """The camera's shift after which a new keyframe and background are taken, as a fraction of the frame's side."""
    background_frames: int = 13
    """The frames whose median is the background."""
    core_contrast: float = 0.35
    """A detection excludes pixels under this fraction of its contrast, such as an adjacent shadow."""
    colour_scale: float = 100.0
    """The RGB distance at which two regions stop looking like one object, in levels."""
    max_speed: float = 2.5
    """The fastest that a newly detected object is expected to move, in frame sides per second."""
    max_acceleration: float = 20.0
    """In frame sides per second squared."""
    max_association_cost: float = 1.5
    """The largest sum of gating distance and appearance distance that links a detection to a track."""
    max_appearance_distance: float = 0.5
    """Detections whose log diameters and scaled colours differ by less in sum look alike."""
    max_lost_frames: int = 4
    """The frames for which a track is continued by prediction alone."""
    min_travel: float = 0.3
    """An object that stays within this many diameters has not moved."""
    min_smoothness: tuple[float, float] = (0.45, 0.6)
    """The regularity of velocity, from 0 to 1, that a faint region and a further object must have."""
    min_score_ratio: float = 0.02
    """A tracklet under this fraction of the best one's score is not segmented."""
    min_peer_ratio: float = 0.4
    """A further object has at least this fraction of the main one's contrast, squared compactness and radius."""
    min_seed_confidence: float = 0.5
    """What the first mask of a further object needs, from 0 to 1."""
    click_margin: float = 0.15
    """A click this many diameters outside an object is on it."""
    roi_scale: float = 4.0
    """The side of the region that SAM reads, in lengths of the object."""
    max_size_ratio: float = 1.8
    """A mask whose diameter differs from the object's by a larger factor is of something else."""
    merged_solidity_ratio: float = 0.97
    """A mask that grows, and loses more of its solidity, has merged with another object."""
    template_error_ratio: float = 0.5
    """A template matches if its RMS error is under this fraction of the error a quarter diameter away."""
    max_template_frames: int = 8
    """The frames of motion after which SAM segments the object again."""
    max_size_jitter: float = 0.15
    """A solid object's log diameter changes by less between most frames."""
    max_growth: float = 0.2
    """A solid object's log diameter changes by less for each diameter that it travels."""
    min_shadow_brightness: float = 0.15
    """A shadow keeps at least this fraction of the background's brightness."""
    shadow_chroma_tolerance: float = 0.08
    """A shadow darkens the three channels by ratios that differ by less."""
    min_elongation: float = 1.35
    """The ratio of a mask's axes above which its orientation is measurable."""
    min_correlation: float = 0.75
    """Above this, two frames show the same texture."""
    shadow_correlation: float = 0.9
    """A shadow's or a reflection's velocity correlates better with its object's."""
    shadow_contrast: float = 0.75
    """A shadow or reflection has under this fraction of its object's contrast."""


ACTIVITY = ActivityConfig()
TRACKING = TrackingConfig()
