"""Runs the stage's steps in order."""

from collections.abc import Callable

import numpy as np

from ...progress import Progress, no_op_progress
from ..sam import Sam
from .background import reconstruct_background
from .dino import Dino
from .edits import Point, SceneEdits
from .framing import DEFAULT_VIDEO_AREA, SIZE_MULTIPLE, convert_to_uint8, crop_and_resize_scene, resolve_video_size
from .image_analysis import ImageAnalysis
from .layout import Scene, SceneAnalysis
from .mask_prompt import extract_marks, is_cutout
from .obstacles import find_obstacles, propose_neighbors
from .point_prompt import add_clicked_objects
from .regions import fit_size, resize_image, resize_mask
from .segmentation import Segmenter, propose_objects
from .subject import Subject, find_subject
from .support import find_support
from .support_edits import apply_support_edits

WORKING_SIDE, THUMBNAIL_SIDE = 768, 256
"""The longer side in pixels at which the image is analyzed, and at which SAM's proposals are compared."""
STAGE, STEP_COUNT = "Analyzing the image", 4


def analyze_scene(
    sam: Sam,
    load_dino: Callable[[], Dino],
    image: np.ndarray,
    mask: np.ndarray | None = None,
    progress: Progress = no_op_progress,
    edits: SceneEdits | None = None,
) -> SceneAnalysis:
    """Finds the subject, its support and the obstacles, and inpaints the background.

    Args:
        sam: The segmentation model.
        load_dino: Called only if `mask` indicates no subject, and before `sam` is used. The two then alternate.
        image: uint8, or float in 0..1, [height, width, 3] at its original size.
        mask: Load Image's MASK, float [height, width] in 0..1: a scribble on the subject, a loop around it, its exact
            mask, or the transparency around a cut-out. A blank mask of any size counts as None.
        progress: Receives each step.
        edits: The user's corrections. A first point outside the subject of `mask` replaces that subject. To change
            only the support or the pivot, keep the analysis and call `apply_support_edits`, which runs no model.
    """
    edits = edits or SceneEdits()
    progress(STAGE, 0, STEP_COUNT)
    analysis = analyze_image(sam, load_dino, image, mask)
    progress(STAGE, 1, STEP_COUNT)
    subject = find_subject(sam, load_dino, analysis, next(iter(edits.subject_points), None))
    return apply_support_edits(complete_scene(sam, analysis, subject, edits.subject_points, progress), edits)


def analyze_image(
    sam: Sam, load_dino: Callable[[], Dino], image: np.ndarray, mask: np.ndarray | None = None
) -> ImageAnalysis:
    """Encodes the image and proposes its objects. `analyze_scene` documents the arguments."""
    original = convert_to_uint8(image)
    marks = extract_marks(mask, original)
    image = resize_image(original, *fit_size(original.shape, WORKING_SIDE))
    thumbnail = resize_image(image, *fit_size(original.shape, THUMBNAIL_SIDE))
    encoding = load_dino().encode_patches(image) if marks is None else None
    attention = None if encoding is None else encoding.attention
    segmenter = Segmenter(sam, image)
    proposals = [] if marks is not None and is_cutout(marks) else propose_objects(segmenter, thumbnail, attention)
    embeddings = tuple(embedding.cpu() for embedding in segmenter.embeddings)
    return ImageAnalysis(original, image, thumbnail, marks, encoding, embeddings, tuple(proposals))


def complete_scene(
    sam: Sam, analysis: ImageAnalysis, subject: Subject, points: tuple[Point, ...], progress: Progress
) -> SceneAnalysis:
    """Adds the objects under `points[1:]` to `subject`, and finds the support, the obstacles and the background."""
    image, marks, proposals = analysis.image, analysis.marks, list(analysis.proposals)
    segmenter, exact_mask = analysis.create_segmenter(sam), subject.exact_mask

    progress(STAGE, 2, STEP_COUNT)
    completed, clicked = add_clicked_objects(segmenter, subject.mask, points[1:], proposals)
    if exact_mask is not None:
        exact_mask = exact_mask | resize_mask(completed & ~subject.mask, *exact_mask.shape[::-1])
    mask, support = find_support(image, completed, proposals, analysis.encoding)
    if (marks is None or not is_cutout(marks)) and support.kind != "hanging":
        size = fit_size(analysis.original_image.shape, THUMBNAIL_SIDE)
        proposals += propose_neighbors(segmenter, mask, support, size)
    obstacles = find_obstacles(image, mask, support, proposals, list(subject.peers), clicked)

    progress(STAGE, 3, STEP_COUNT)
    background = reconstruct_background(image, mask, support, obstacles, proposals)
    progress(STAGE, STEP_COUNT, STEP_COUNT)
    scene = Scene(image, mask, support, obstacles, background, is_subject_prompted=bool(points) or marks is not None)
    return SceneAnalysis(analysis.original_image, scene, exact_mask)


def build_scene(
    sam: Sam,
    load_dino: Callable[[], Dino],
    image: np.ndarray,
    mask: np.ndarray | None = None,
    width: int = 0,
    height: int = 0,
    *,
    background: np.ndarray | None = None,
    progress: Progress = no_op_progress,
    edits: SceneEdits | None = None,
    size_multiple: int = SIZE_MULTIPLE,
    default_area: int = DEFAULT_VIDEO_AREA,
) -> Scene:
    """`analyze_scene`, then `crop_and_resize_scene`. They document the arguments."""
    resolve_video_size(image.shape, width, height)  # refuses an invalid size before a model runs
    return crop_and_resize_scene(
        analyze_scene(sam, load_dino, image, mask, progress, edits),
        width,
        height,
        background,
        size_multiple,
        default_area,
    )
