"""Prompts SAM's still-image model, and collects the masks that may be objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import ndimage

from ..config import SCENE
from ..sam import Sam, normalize_image
from .appearance import convert_to_lab
from .regions import (
    clean_mask,
    compute_diameter,
    compute_iou,
    get_bounding_box,
    get_largest_component,
    get_relative_box,
    resize_image,
)

PROMPT_BATCH_SIZE = 16
GRID_SIDE = 6
"""Point prompts along each side of the image."""
PEAK_COUNT = 24
"""Point prompts at the peaks of a saliency map."""
ATTENTION_LEVELS, BOXES_PER_LEVEL = (1.25, 2.0, 3.0), 3
"""Box prompts go around the regions above these multiples of the mean attention."""
BLOB_SIGMAS = (4.0, 16.0)
"""The difference of Gaussians that finds small objects, in pixels at the proposals' resolution."""


@dataclass(frozen=True, eq=False)
class Proposal:
    """One of SAM's masks."""

    logits: np.ndarray
    """float32 [height, width]."""
    predicted_iou: float

    @cached_property
    def mask(self) -> np.ndarray:
        return self.logits > 0

    @cached_property
    def quality(self) -> float:
        """The predicted IoU times the stability score: the IoU of the masks at logit thresholds of 1 and -1."""
        return self.predicted_iou * compute_iou(self.logits > 1, self.logits > -1)

    @property
    def is_confident(self) -> bool:
        return self.quality >= SCENE.min_quality

    @property
    def is_plausible(self) -> bool:
        """Less strict than `is_confident`: a small or thin object's stability score is always low."""
        return self.predicted_iou >= SCENE.min_quality

    def resize(self, width: int, height: int) -> "Proposal":
        return Proposal(resize_image(self.logits, width, height), self.predicted_iou)


class Segmenter:
    """Encodes one uint8 image once, and returns three proposals of its size for each prompt."""

    @torch.no_grad()
    def __init__(self, sam: Sam, image: np.ndarray, embeddings: Sequence[torch.Tensor] | None = None) -> None:
        """`embeddings` are an earlier segmenter's for `image`, on any device. They replace the encoder's run."""
        self.model = sam.image
        self.height, self.width = image.shape[:2]
        self.side = self.model.config.prompt_encoder_config.image_size
        if embeddings is None:
            pixels = normalize_image(resize_image(image, self.side, self.side), self.model)
            embeddings = self.model.get_image_embeddings(pixels)
        self.embeddings = [embedding.to(self.model.device) for embedding in embeddings]

    def segment_points(self, points: ArrayLike, size: tuple[int, int] | None = None) -> list[Proposal]:
        """`points` is [prompts, points, 2] as fractions of (width, height). `size` overrides the proposals' size."""
        return self._decode("input_points", np.asarray(points) * self.side, size)

    def segment_boxes(self, boxes: ArrayLike, size: tuple[int, int] | None = None) -> list[Proposal]:
        """`boxes` is [prompts, 4]: left, top, right and bottom as fractions of the width and height."""
        return self._decode("input_boxes", np.asarray(boxes) * self.side, size)

    @torch.no_grad()
    def _decode(self, argument: str, prompts: np.ndarray, size: tuple[int, int] | None) -> list[Proposal]:
        proposals: list[Proposal] = []
        for batch in torch.tensor(prompts, dtype=torch.float32).split(PROMPT_BATCH_SIZE):
            output = self.model(image_embeddings=self.embeddings, **{argument: batch[None].to(self.model.device)})
            logits, ious = output.pred_masks.flatten(0, 2).float().cpu(), output.iou_scores.flatten().float().cpu()
            proposals += map(Proposal, logits.numpy(), ious.tolist())
        return [proposal.resize(*size or (self.width, self.height)) for proposal in proposals]


def propose_objects(segmenter: Segmenter, thumbnail: np.ndarray, attention: np.ndarray | None) -> list[Proposal]:
    """Distinct proposals at the size of `thumbnail`, best first, from a grid of points, blobs and attention peaks."""
    steps = (np.arange(GRID_SIDE) + 0.5) / GRID_SIDE
    lab = convert_to_lab(thumbnail)
    fine, coarse = (cv2.GaussianBlur(lab, (0, 0), sigma) for sigma in BLOB_SIGMAS)
    points = [np.array([(x, y) for y in steps for x in steps])]
    points.append(find_peaks(np.linalg.norm(fine - coarse, axis=2), round(BLOB_SIGMAS[0] * 2)))
    if attention is not None:
        points.append(find_peaks(attention, 1))
    height, width = thumbnail.shape[:2]
    proposals = segmenter.segment_points(np.concatenate(points)[:, None], (width, height))
    if attention is not None and (boxes := _find_attended_boxes(resize_image(attention, width, height))):
        proposals += segmenter.segment_boxes(boxes, (width, height))
    return suppress_duplicates(proposals)


def refine_proposals_with_boxes(segmenter: Segmenter, proposals: list[Proposal]) -> list[Proposal]:
    """Prompts SAM with each proposal's box. A point is ambiguous, so SAM underrates the whole object that it gives."""
    if not proposals:
        return []
    boxes = [get_relative_box(get_largest_component(proposal.mask)) for proposal in proposals]
    height, width = proposals[0].mask.shape
    return segmenter.segment_boxes(boxes, (width, height))


def suppress_duplicates(proposals: list[Proposal]) -> list[Proposal]:
    """Non-maximum suppression by quality. It also drops specks."""
    kept: list[Proposal] = []
    for proposal in sorted(proposals, key=lambda proposal: -proposal.quality):
        if proposal.mask.mean() >= SCENE.min_object_area and not any(
            compute_iou(proposal.mask, other.mask) > SCENE.duplicate_iou for other in kept
        ):
            kept.append(proposal)
    return kept


def refine_mask(sam: Sam, image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Segments the same object again in a crop around it, which gives a finer outline. `mask` has `image`'s size."""
    roi = get_bounding_box(mask).expand(SCENE.context_margin * compute_diameter(mask), image.shape).slices
    coarse = mask[roi]
    proposals = Segmenter(sam, image[roi]).segment_boxes([get_relative_box(coarse)])
    fine = max((proposal.mask for proposal in proposals), key=lambda candidate: compute_iou(coarse, candidate))
    if compute_iou(coarse, fine) < SCENE.match_iou:
        return mask
    refined = np.zeros_like(mask)
    refined[roi] = clean_mask(fine)
    return refined


def _find_attended_boxes(attention: np.ndarray) -> list[np.ndarray]:
    """Boxes around the largest attended regions. A box makes SAM join parts that no single point would."""
    smoothed = cv2.GaussianBlur(attention / attention.mean(), (0, 0), BLOB_SIGMAS[0])
    boxes = []
    for level in ATTENTION_LEVELS:
        labels, _ = ndimage.label(smoothed > level)
        largest = np.argsort(-np.bincount(labels.ravel())[1:])[:BOXES_PER_LEVEL] + 1
        boxes += [get_relative_box(labels == label) for label in largest]
    return boxes


def find_peaks(saliency: np.ndarray, radius: int) -> np.ndarray:
    """The highest local maxima, [count, 2] as fractions of (width, height)."""
    rows, columns = np.nonzero(saliency == ndimage.maximum_filter(saliency, 2 * radius + 1))
    highest = np.argsort(-saliency[rows, columns], kind="stable")[:PEAK_COUNT]
    return (np.stack([columns[highest], rows[highest]], 1) + 0.5) / saliency.shape[::-1]
