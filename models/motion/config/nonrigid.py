"""The thresholds for deformation and fluids, each with its unit."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PointTrackingConfig:
    """A cell is the distance between neighbouring points in the first frame."""

    point_count: int = 1024
    """The most points in the lattice that covers the object's bounding box."""
    cell_pixels: int = 4
    """The side of a cell in the images that optical flow reads, in pixels."""
    margin: float = 0.1
    """The lattice's margin around the object, as a fraction of the object's length."""
    silhouette_contrast: int = 40
    """The background is replaced by a grey that differs from the object's mean by this many levels."""
    error_sigma: float = 2.5
    """The neighbourhood in which a point's photometric error is averaged, in cells."""
    smoothing_sigma: float = 1.2
    """The neighbourhood in which corrections are averaged, in cells."""
    reset_error_ratio: float = 0.8
    """A point returns to its match with the first frame if that has under this fraction of its error."""
    max_error_ratio: float = 0.5
    noise_level: float = 2.0
    """A visible point's error is under this fraction of its texture's contrast, plus this many levels."""
    min_area_ratio: float = 0.15
    """A cell that keeps less of its area is folded away, so its point is not visible."""


@dataclass(frozen=True)
class FlowConfig:
    """How a shot is read for deformation and fluids."""

    frame_rate: float = 15.0
    """In frames per second. Faster clips are subsampled to about this."""
    max_frames: int = 240
    """The frames that are read from the start of the shot, which bounds the memory."""
    frame_pixels: int = 256 * 160
    """The area at which flow and mattes are computed, in pixels."""
    chain_length: int = 3
    """The frames over which flow has to explain a change."""
    patch_size: int = 7
    """Flow is measured within a square of this many pixels about a change."""
    stabilized_change_ratio: float = 0.7
    """The camera's estimated motion is used if it leaves under this fraction of the changes."""
    min_full_frame_fraction: float = 0.8
    """If this fraction of the pixels changes, the object may fill the frame."""


@dataclass(frozen=True)
class DeformationConfig:
    """A diameter is that of a disc with the object's area in the first frame."""

    prompt_count: int = 16
    """The points at which SAM proposes an object."""
    min_activity: float = 0.25
    """A pixel is static under this square root of its speed over that of the fastest ones."""
    border_scale: float = 0.7
    """Contact with the frame's border, in square roots of its area, that divides a mask's score by e."""
    full_frame_prior: float = 0.2
    """The weight of the whole frame as the object, against 1 for a confident mask."""
    roi_scale: float = 1.8
    """The side of the region that SAM reads, in lengths of the object."""
    keyframe_pixels: int = 192 * 192
    """The area at which optical flow carries a mask from the last frame that SAM read, in pixels."""
    max_keyframe_error: float = 0.1
    max_keyframe_age: int = 8
    """The fraction of the object that flow leaves unexplained, and the frames, after which SAM reads it again."""
    max_size_ratio: float = 2.2
    """A mask whose diameter differs from the first by a larger factor is of something else."""
    min_tracked_fraction: float = 0.5
    """The fraction of the frames in which the object has to be found."""
    shading_sigma: float = 3.0
    """Wider changes of colour are shading and not texture, in the cells of `PointTrackingConfig`."""
    min_texture_correlation: float = 0.3
    """The median correlation with the first frame's texture that shows a solid, where flow explains few changes."""
    static_outline_iou: float = 0.85
    """An outline that overlaps the first one better in most frames does not move."""
    min_color_fraction: float = 0.02
    """A colour that covers less of the object does not identify its pieces."""
    rest_ratio: float = 0.2
    """A frame with under this fraction of the most changes is at rest."""
    whole_fraction: float = 0.7
    """An object is whole while one piece has this fraction of its area."""
    min_piece_gap: float = 0.08
    """The gap that separates two pieces, in diameters."""
    min_strain: float = 0.06
    """The RMS change of shape that exceeds the noise of the outlines, in diameters."""
    min_vibration: float = 0.01
    """The same for the amplitude of a periodic motion, which noise does not imitate, in diameters."""
    fixed_mobility_ratio: float = 0.25
    """A point is fixed if it moves by under this fraction of what the most mobile ones do."""
    min_fixed_fraction: float = 0.03
    """The fraction of the points that make a fixed part."""
    min_fixed_offset: float = 0.15
    """A fixed part that is nearer to the centroid is on no side, in diameters."""
    max_pivot_error: float = 0.4
    """The fraction of the squared translation that a rotation about a pivot may leave unexplained."""
    onset_ratio: float = 0.1
    """The motion starts at this fraction of its amplitude."""
    field_side: int = 16
    """The nodes along each side of the stored displacement field."""
    min_periodic_samples: int = 10
    min_cycles: float = 2.0
    """The fewest frames and cycles that show a period."""
    max_decrement: float = 1.5
    """The largest logarithmic decrement of an oscillation."""
    max_period_error: float = 0.4
    """The fraction of the main mode's variance that a damped sinusoid may leave unexplained."""


@dataclass(frozen=True)
class FluidConfig:
    """Pixels are those of `FlowConfig.frame_pixels`, and a level is 1/255 of a channel's range."""

    flame_levels: tuple[int, int] = (200, 240)
    """The least brightness of a flame's edge and of its core."""
    max_flame_surroundings: int = 160
    """The median brightness of a frame that shows a flame, in levels."""
    min_flame_fraction: float = 0.4
    """A flame has this fraction of all the pixels that become overexposed. Highlights on water or silk are many."""
    min_flame_aspect: float = 0.8
    """A flame's median height over its width."""
    min_flame_flicker: float = 0.06
    """The median fraction by which a flame's area changes within `FlowConfig.chain_length` frames."""
    min_piece_ratio: float = 0.5
    """A piece of a flame under this fraction of the largest is a spark or a reflection."""
    min_part_ratio: float = 0.2
    """A selected part of a fluid has this fraction of the largest one's changes."""
    density_sigmas: tuple[float, float, float] = (1.5, 4.0, 4.0)
    """The neighbourhood in which changes are counted, in frames, rows and columns."""
    min_density: float = 0.02
    """The fraction of a neighbourhood that has to change in a way that flow does not explain."""
    min_local_unexplained: float = 0.3
    """A neighbourhood in which a smaller fraction of the changes is unexplained holds a solid."""
    min_unexplained: float = 0.35
    """The fraction of all changes that a fluid's unexplained ones make up."""
    closing_radius: int = 2
    """Narrower gaps in a matte are filled, in pixels."""
    quiet_ratio: float = 0.1
    """A frame with under this fraction of the most unexplained changes has no fluid in it."""
    min_area: float = 0.001
    """The fraction of the frame that a fluid covers."""
    min_occupancy: float = 0.15
    """The fraction of the area that a fluid ever covers which it covers at once."""
    min_stream_aspect: float = 2.0
    """A pour's height over its width."""
    base_fraction: float = 0.2
    """The lowest part of a matte, whose middle is its origin, as a fraction of its area."""


@dataclass(frozen=True)
class EffectsConfig:
    """When an object that was tracked as rigid has an effect, or is not rigid at all. Lengths are in its diameters."""

    duration: float = 2.0
    """The time after the first contact in which an effect is measured, in seconds."""
    min_wobble_pixels: float = 32.0
    """A smaller object has too few pixels to show a wobble."""
    min_aspect_change: float = 0.1
    """The range of the logarithm of the ratio of a wobbling outline's axes."""
    min_wobble_strain: float = 0.02
    """The RMS change of its shape."""
    splash_rise_time: float = 0.6
    """The time in which a splash appears, in seconds."""
    min_splash_area: float = 0.25
    """The area that it then has on each side of the object, as a fraction of the object's."""
    object_margin: float = 0.2
    """What is this near to an object is its blur or its shadow."""
    max_sway_extent: float = 1.5
    """An object with a longer path is not examined for a sway."""
    min_stalk_length: float = 0.8
    """An object that oscillates about a pivot this far below its centre is on a flexible stalk, and does not rock."""
    max_solid_growth: float = 1.6
    """An object whose diameter varies by a larger factor is examined for being a fluid."""


@dataclass(frozen=True)
class AttachmentConfig:
    """When a tracked region is a part of a larger object. Lengths are in the region's diameters."""

    max_travel: float = 5.0
    """A region with a longer path moves freely."""
    sample_count: int = 12
    step_length: float = 0.4
    """The pairs of frames that are compared, and how far the region moves within each."""
    ring_radii: tuple[float, float] = (0.2, 1.0)
    """The distances from its outline between which changes count. Nearer ones are its blur."""
    min_changed_area: float = 0.5
    """The area that changes there in three quarters of the pairs, as a fraction of the region's."""
    min_parent_diameter: float = 1.5
    """A smaller mask around the region is the region itself."""


@dataclass(frozen=True)
class WarpConfig:
    """How a deformation is mapped onto the subject."""

    lattice_side: int = 33
    """The nodes along each side of the subject's bounding box."""
    fixed_depth: float = 0.4
    """The fraction of the subject over which the deformation fades out towards its fixed side."""
    min_stretch: float = 0.25
    """The fraction of its length that every part keeps in every direction, which rules out folds."""
    relaxation_steps: int = 30
    """The smoothing passes over the cells that would fold."""
    inversion_steps: int = 40
    inversion_rate: float = 0.4
    """The iterations that invert the warp, and the fraction of its error that each corrects."""
    min_travel_ratio: float = 1.5
    """A deformation is amplified to this multiple of `AnimationConfig.min_travel`."""
    max_gain: float = 5.0
    """The largest factor by which it is."""


@dataclass(frozen=True)
class FluidLayerConfig:
    """How a fluid is placed in the scene. A diameter is that of a disc with the subject's area."""

    size: float = 1.5
    """The matte's longer side, in diameters."""
    scale_limits: tuple[float, float] = (0.4, 3.0)
    """The factors by which that shrinks to fit the frame, and by which a pour grows to come from its top."""
    mouth_depth: float = 0.06
    """How far the mouth is below the subject's top, as a fraction of its height."""
    color_bin_size: int = 32
    """Colours within a cube of this side count as one, in levels."""
    min_color_fraction: float = 0.002
    """A colour that covers less of the image is not chosen."""
    distinct_distance: float = 50.0
    """The CIELAB distance beyond which a colour stands out no further."""


@dataclass(frozen=True)
class TracksConfig:
    """The points in TRACKS."""

    max_count: int = 1024
    background_count: int = 256
    """The most of those that are static."""
    spacing: int = 8
    """The least distance between points, in pixels, which is one latent cell."""


POINT_TRACKING = PointTrackingConfig()
FLOW = FlowConfig()
DEFORMATION = DeformationConfig()
FLUID = FluidConfig()
EFFECTS = EffectsConfig()
ATTACHMENT = AttachmentConfig()
WARP = WarpConfig()
FLUID_LAYER = FluidLayerConfig()
TRACKS = TracksConfig()
