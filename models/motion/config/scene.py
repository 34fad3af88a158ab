"""The thresholds of the scene stage, each with its unit."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SceneConfig:
    """Thresholds for finding the subject, its support, obstacles and the background."""

    min_object_area: float = 0.0005
    """Fraction of the image."""
    max_object_area: float = 0.6
    """Fraction of the image."""
    duplicate_iou: float = 0.9
    """IoU above which two masks are the same mask."""
    match_iou: float = 0.7
    """IoU above which two masks show the same object, or the same shape."""
    min_quality: float = 0.85
    """SAM's predicted IoU times its stability score, for a mask that is trusted to be one object."""
    max_overlap: float = 0.15
    """Fraction of a mask that may lie inside the mask of a distinct object."""
    min_group_coverage: float = 0.3
    """Fraction of a mask that congruent objects must cover for it to be a group of them."""
    background_attention: float = 0.5
    """Attention per pixel, relative to the image's mean, that a mask must exceed to gain from a pixel."""
    min_part_affinity: float = 0.15
    """Of a part's DINOv2 features to the subject's, on a scale from -1 (the background) to 1 (the subject)."""
    match_similarity: float = 0.7
    """Cosine between DINOv2 patch features above which two regions show the same class of thing."""
    border_scale: float = 0.12
    """Fraction of the image's border inside a mask that lowers its score by a factor of e."""
    truncation_scale: float = 0.2
    """Fraction of a mask's outline on the image's border that lowers its saliency by a factor of e."""
    context_margin: float = 0.3
    """Object diameters around an object that count as its surroundings."""
    edge_width: float = 4.0
    """Working pixels over which an outline is blurred."""
    min_contrast: float = 8.0
    """Delta E of a visible edge."""
    contact_depth: float = 0.15
    """Subject diameters above and below the subject's base that belong to its contact with a surface."""
    max_obstacle_ratio: float = 3.0
    """Ratio of an obstacle's diameter to the subject's, and of the subject's to an obstacle's."""
    min_support_score: float = 0.5
    """The support classifier's score for a kind, from about 0 to 1, below which only the image's geometry decides."""
    max_tether_width: float = 0.3
    """Fraction of the subject's width."""
    min_tether_length: float = 0.5
    """Subject diameters."""
    min_tether_coverage: float = 0.6
    """Fraction of a tether's length along which it must be visible."""
    contact_shadow_ratio: float = 0.75
    """Lightness at the subject's base over that of the surface, below which the subject touches it."""
    min_base_width: float = 0.7
    """Width of the subject's base over its mean width, above which it stands. A ball has 0.5."""
    max_backdrop_deviation: float = 12.0
    """Delta E from the median color of a plain wall or the sky."""
    min_suspension_ratio: float = 2.0
    """Gradient above the subject over that below it, if it hangs and neither a tether nor the classifier says so."""
    min_shadow_depth: float = 0.08
    """Fraction of a surface's lightness that a shadow removes."""
    max_shadow_overflow: float = 0.2
    """Fraction of its search region's outline that a shadow may reach. A darker region that goes on is no shadow."""
    halo_width: float = 32.0
    """Working pixels around an object that are inpainted with it, if the backdrop there is plain."""
    rim_width: float = 0.02
    """Subject diameters around its outline that are inpainted with it."""
    estimate_weight: float = 0.3
    """Weight of an inpainted pixel in a patch match, relative to a known one."""
    lowest_landing: float = 0.94
    """Fraction of the video's height below which no airborne subject lands."""
    crop_margin: float = 0.04
    """Fraction of a shifted crop that is kept between the subject and the crop's edge."""


SCENE = SceneConfig()
