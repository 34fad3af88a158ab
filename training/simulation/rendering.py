"""Steps a MuJoCo model and renders its frames, with motion blur and defocus."""

import itertools
import math
from contextlib import closing
from typing import Any

import mujoco
import numpy as np
from PIL import Image, ImageFilter

from ...models.errors import ViperError
from .appearance import Camera

MAX_SUBFRAMES, PIXELS_PER_SUBFRAME = 8, 2.5
MIN_DISPLACEMENT_PIXELS = 0.05
BODY_MARGIN = 0.03
"""Metres of padding around a body, to cover the shadow map's low resolution."""
BOX_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))


def render_clip(model: Any, data: Any, camera: Camera) -> np.ndarray:
    """Returns uint8 [frames, height, width, 3]. Each exposure ends at its timestamp, so frame 0 has no blur."""
    frames = np.empty((camera.frame_count, camera.height, camera.width, 3), np.uint8)
    with closing(IncrementalRenderer(model, data, camera)) as renderer:
        for index in range(camera.frame_count):
            frame_time, exposure = index / camera.fps, camera.shutter / camera.fps * bool(index)
            advance_simulation(model, data, frame_time - exposure)
            blur_pixels = renderer.focal_pixels / camera.distance * exposure * np.abs(data.cvel[:, 3:]).max()
            subframe_count = int(np.clip(math.ceil(blur_pixels / PIXELS_PER_SUBFRAME), 1, MAX_SUBFRAMES))
            total = np.full(frames.shape[1:], subframe_count // 2, np.uint16)
            for subframe in range(subframe_count):
                advance_simulation(model, data, frame_time - exposure * (1 - (subframe + 0.5) / subframe_count))
                total += renderer.render_frame()
            frames[index] = total // subframe_count
            if camera.defocus:
                blur = ImageFilter.GaussianBlur(camera.defocus * camera.height)
                frames[index] = np.asarray(Image.fromarray(frames[index]).filter(blur))
    return frames


def advance_simulation(model: Any, data: Any, end_time: float) -> None:
    if (steps := round((end_time - data.time) / model.opt.timestep)) > 0:
        mujoco.mj_step(model, data, steps)
        mujoco.mj_forward(model, data)
    if data.warning.number.any():
        raise ViperError("MuJoCo's solver diverged in a scene. Use another --seed, in a new directory.")


class IncrementalRenderer:
    """For a static camera: renders again only the bounding box of the moving bodies and their shadows."""

    def __init__(self, model: Any, data: Any, camera: Camera) -> None:
        self.model, self.data, self.size = model, data, np.array([camera.width, camera.height])
        self.focal_pixels = camera.height / 2 / math.tan(math.radians(camera.field_of_view / 2))
        self.gl_context = mujoco.GLContext(camera.width, camera.height)
        self.gl_context.make_current()
        self.context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self.context)
        self.scene, self.options, self.scene_camera = mujoco.MjvScene(model, 64), mujoco.MjvOption(), mujoco.MjvCamera()
        self.scene_camera.type, self.scene_camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0
        self.options.flags[mujoco.mjtVisFlag.mjVIS_FLEXEDGE] = False
        self.framebuffer = np.empty((camera.height, camera.width, 3), np.uint8)
        self.rendered_points = self._project_moving_points()
        self._render_region(np.zeros(2, int), self.size)

    def render_frame(self) -> np.ndarray:
        points = self._project_moving_points()
        if np.abs(points - self.rendered_points).max() > MIN_DISPLACEMENT_PIXELS:
            all_points = np.concatenate([points, self.rendered_points])
            low, high = (
                corner.clip(0, self.size).astype(int) for corner in (all_points.min(0) - 2, all_points.max(0) + 3)
            )
            if (low < high).all():
                self._render_region(low, high)
            self.rendered_points = points
        return self.framebuffer[::-1]

    def close(self) -> None:
        self.context.free()
        self.gl_context.free()

    def _project_moving_points(self) -> np.ndarray:
        """Returns points [count, 2] that bound the moving bodies and shadows, in pixels from the bottom left."""
        model, data, is_moving = self.model, self.data, self.model.geom_bodyid > 0
        boxes = BOX_CORNERS * (model.geom_aabb[is_moving, None, 3:] + BODY_MARGIN)
        rigid = data.geom_xpos[is_moving, None] + boxes @ data.geom_xmat[is_moving].reshape(-1, 3, 3).swapaxes(1, 2)
        points = np.concatenate([rigid, data.flexvert_xpos[:, None] + BODY_MARGIN * BOX_CORNERS]).reshape(-1, 3)
        shadows = points - points[:, 2:] / data.light_xdir[0, 2] * data.light_xdir[0]
        camera_points = (np.concatenate([points, shadows]) - data.cam_xpos[0]) @ data.cam_xmat[0].reshape(3, 3)
        return self.size / 2 + self.focal_pixels * camera_points[:, :2] / np.maximum(-camera_points[:, 2:], 1e-3)

    def _render_region(self, low: np.ndarray, high: np.ndarray) -> None:
        categories = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(self.model, self.data, self.options, None, self.scene_camera, categories, self.scene)
        for gl_camera in self.scene.camera:
            (left, bottom), (right, top) = (
                (np.stack([low, high]) - self.size / 2) * gl_camera.frustum_near / self.focal_pixels
            )
            gl_camera.frustum_center, gl_camera.frustum_width = (left + right) / 2, (right - left) / 2
            gl_camera.frustum_bottom, gl_camera.frustum_top = bottom, top
        width, height = high - low
        patch, viewport = np.empty((height, width, 3), np.uint8), mujoco.MjrRect(0, 0, width, height)
        mujoco.mjr_render(viewport, self.scene, self.context)
        mujoco.mjr_readPixels(patch, None, viewport, self.context)
        self.framebuffer[low[1] : high[1], low[0] : high[0]] = patch
