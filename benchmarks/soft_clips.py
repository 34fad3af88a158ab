"""MuJoCo clips of cloth and soft bodies, with the true position and visibility of each vertex."""

import os
from contextlib import suppress
from dataclasses import dataclass

os.environ.setdefault("MUJOCO_GL", "osmesa")
with suppress(ImportError):  # transformers imports it for SAM, which crashes once OSMesa is loaded
    import triton  # noqa: F401

import cv2
import mujoco
import numpy as np

WIDTH, HEIGHT, FPS, FIELD_OF_VIEW, CAMERA_POSITION = 256, 192, 15, 30, np.array([0, -2.4, 0.42])
FAMILIES = ("flag", "curtain", "falling_cloth", "jelly", "falling_jelly")
TEXTURE_SIDE = 128


@dataclass
class SoftClip:
    frames: np.ndarray
    """uint8 [frames, height, width, 3]."""
    masks: np.ndarray
    """bool [frames, height, width]."""
    vertices: np.ndarray
    """[frames, vertices, 2], in pixels."""
    visibility: np.ndarray
    """bool [frames, vertices]."""


def build_flex_xml(family, rng):
    if "jelly" in family:
        height = 0.23 if family == "jelly" else rng.uniform(0.45, 0.6)
        pins = '<pin gridrange="0 0 0 4 1 0"/>' * (family == "jelly")
        tilt = rng.uniform(-25, 25) * (family != "jelly")
        return f"""<flexcomp name="flex" dim="3" count="5 2 6" spacing=".08 .2 .08" pos="0 0 {height}" mass="1"
            euler="0 {tilt} 0" radius=".002" material="flex"><contact selfcollide="none"/>{pins}
            <elasticity young="{rng.uniform(900, 2000)}" poisson=".3" damping=".004"/></flexcomp>"""
    pins = {"flag": '<pin gridrange="0 0 0 7"/>', "curtain": '<pin grid="0 7 4 7 9 7"/>'}.get(family, "")
    tilt = 90 - rng.uniform(15, 30) * (family == "falling_cloth")
    return f"""<flexcomp name="flex" dim="2" count="10 8 1" spacing=".065 .065 .065" pos="0 0 {0.5 if pins else 0.26}"
        euler="{tilt} 0 0" mass=".2" radius=".002" material="flex"><contact selfcollide="none"/>{pins}
        <edge equality="true" damping=".002"/></flexcomp>"""


def build_model(family, rng):
    spec = mujoco.MjSpec.from_string(f"""<mujoco>
      <option timestep=".002" solver="CG" tolerance="1e-5" iterations="30"/>
      <visual><quality offsamples="0" shadowsize="0"/><headlight ambient=".45 .45 .45" diffuse=".3 .3 .3"/></visual>
      <asset>
        <texture name="flex" type="2d" builtin="flat" width="{TEXTURE_SIDE}" height="{TEXTURE_SIDE}"/>
        <material name="flex" texture="flex" specular="0"/>
      </asset>
      <worldbody>
        <light dir="{rng.uniform(-1, 1)} 1 -1" directional="true" diffuse=".5 .5 .5" castshadow="false"/>
        <camera pos="{" ".join(map(str, CAMERA_POSITION))}" xyaxes="1 0 0 0 0 1" fovy="{FIELD_OF_VIEW}"/>
        <geom type="plane" size="1 1 1" group="3"/>{build_flex_xml(family, rng)}
      </worldbody></mujoco>""")
    if "jelly" in family:  # a solid grid has no texture coordinates of its own
        spec.flexes[0].texcoord = (np.indices((5, 2, 6)).reshape(3, -1).T @ [[0.2, 0], [0.2, 0.1], [0, 0.15]]).ravel()
    model = spec.compile()
    model.tex_data[:] = draw_texture(rng, TEXTURE_SIDE, TEXTURE_SIDE).ravel()
    return model


def draw_texture(rng, width, height):
    """Returns uint8 [height, width, 3]: noise at three scales, from faint to strong."""
    octaves = [cv2.resize(rng.normal(size=(side, side, 3)), (width, height)) for side in (5, 12, 30)]
    return (rng.uniform(70, 200, 3) + rng.uniform(6, 35) * sum(octaves)).clip(0, 255).astype(np.uint8)


def simulate_clip(seed, duration=2.0, period=None):
    """The family is `FAMILIES[seed % 5]`. A force with that `period`, in seconds, drives the pinned ones."""
    rng, family = np.random.default_rng(seed), FAMILIES[seed % len(FAMILIES)]
    model = build_model(family, rng)
    data, background = mujoco.MjData(model), draw_texture(rng, WIDTH, HEIGHT)
    period, strength = period or rng.uniform(0.6, 1.2), rng.uniform(0.6, 1.0)
    steady, alternating = {
        "flag": ((14, 0, -4), (0, 9, 5)),
        "curtain": ((0, 0, -9.8), (7, 4, 0)),
        "jelly": ((0, 0, -4), (3, 0, 1)),
    }.get(family, ((0, 0, -4), (0, 0, 0)))
    records = []
    with mujoco.Renderer(model, HEIGHT, WIDTH) as renderer:
        for time in np.arange(0, duration, 1 / FPS):
            while data.time < time:
                model.opt.gravity = steady + strength * np.sin(2 * np.pi * data.time / period) * np.array(alternating)
                mujoco.mj_step(model, data)
            mujoco.mj_forward(model, data)
            records.append(render_frame(renderer, data, background, rng))
    if data.warning.number.any():
        raise RuntimeError(f"MuJoCo's solver diverged for seed {seed}.")
    return SoftClip(*map(np.stack, zip(*records, strict=True)))


def render_frame(renderer, data, background, rng):
    """Returns one frame's fields of `SoftClip`."""
    options = mujoco.MjvOption()
    options.flags[mujoco.mjtVisFlag.mjVIS_FLEXEDGE] = False
    renderer.update_scene(data, 0, options)
    colors = renderer.render()
    renderer.enable_depth_rendering()
    depths = renderer.render()
    renderer.disable_depth_rendering()
    mask = depths < -2 * CAMERA_POSITION[1]
    frame = cv2.GaussianBlur(np.where(mask[..., None], colors, background), (0, 0), 0.6)
    frame = (frame + rng.normal(0, 2, frame.shape)).clip(0, 255).astype(np.uint8)

    x, distances, z = (data.flexvert_xpos - CAMERA_POSITION).T
    focal_length = HEIGHT / 2 / np.tan(np.radians(FIELD_OF_VIEW / 2))
    vertices = np.stack([x, -z], 1) * focal_length / distances[:, None] + (WIDTH / 2, HEIGHT / 2)
    columns, rows = vertices.astype(int).clip(0, (WIDTH - 1, HEIGHT - 1)).T
    is_in_frame = ((vertices >= 0) & (vertices < (WIDTH, HEIGHT))).all(1)
    is_in_front = distances < cv2.erode(depths, np.ones((3, 3)))[rows, columns] + 0.04
    return frame, mask, vertices, is_in_frame & is_in_front
