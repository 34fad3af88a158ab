"""SAM 2's memory of one object, over regions of interest that follow the object."""

import cv2
import numpy as np
import torch

from ..sam import VIDEO_SIDE, Sam, normalize_image
from .region import RegionProperties, crop_frame, measure_region

BOX_CORNER_LABELS = (2, 3)
"""SAM 2's point labels for a box's top left and bottom right."""


class Sam2Session:
    def __init__(self, sam: Sam, box: np.ndarray, roi: np.ndarray) -> None:
        """The first prediction must be on `roi`, and is of the object in `box`. Both are in the frame's pixels."""
        from transformers import Sam2VideoInferenceSession

        self.model, device = sam.video, sam.video.device
        self.session = Sam2VideoInferenceSession(
            None, VIDEO_SIDE, VIDEO_SIDE, device, device, device, dtype=self.model.dtype
        )
        corners = (box.reshape(1, 1, 2, 2) - roi[:2]) / (roi[2:] - roi[:2]) * VIDEO_SIDE
        prompt = {
            "point_coords": torch.tensor(corners, dtype=torch.float32),
            "point_labels": torch.tensor([[BOX_CORNER_LABELS]], dtype=torch.int32),
        }
        self.session.add_point_inputs(self.session.obj_id_to_idx(0), 0, prompt)
        self.session.obj_with_new_inputs = [0]
        self.step = 0

    def predict_region(self, frame: np.ndarray, roi: np.ndarray) -> RegionProperties | None:
        """Segments the object in `roi` of `frame`. Each prediction replaces the last one, until `commit_frame`."""
        crop = crop_frame(frame, roi)
        interpolation = cv2.INTER_AREA if min(crop.shape[:2]) > VIDEO_SIDE else cv2.INTER_CUBIC
        pixels = normalize_image(cv2.resize(crop, (VIDEO_SIDE,) * 2, interpolation=interpolation), self.model)
        self.session.cache.clear_all()
        logits = self.model(self.session, self.step, pixels[0]).pred_masks[0, 0].float().cpu().numpy()
        return measure_region(cv2.resize(logits, (VIDEO_SIDE,) * 2) > 0, roi, np.array(frame.shape[1::-1]))

    def commit_frame(self) -> None:
        """Keeps the last prediction in the memory."""
        self.step += 1
