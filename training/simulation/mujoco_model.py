"""Builds a MuJoCo model from initial conditions, physical parameters and an appearance."""

import math
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import mujoco
import numpy as np
from scipy.optimize import brentq
from scipy.spatial.transform import Rotation

from .appearance import Appearance
from .events import Body, InitialConditions, PhysicalParameters

CONTACT_FREQUENCY = 300.0
"""The contact spring's angular frequency in rad/s. A contact lasts about 10 ms, less than a frame."""
RIGID_TIMESTEP, FLEX_TIMESTEP = 2e-4, 2e-3
SOFT_DENSITY, SHEET_THICKNESS, AIR_DENSITY = 400.0, 0.01, 1.2
SOFT_POINTS, SHEET_POINTS = 7, 11
TEXTURE_SIDE = 128


def build_model(conditions: InitialConditions, physics: PhysicalParameters, appearance: Appearance) -> tuple[Any, Any]:
    """Returns the `MjModel`, and its `MjData` at the first frame."""
    root, is_flexible = Element("mujoco"), "young" in physics or "bending" in physics
    solver = {"integrator": "discrete", "solver": "CG", "tolerance": 1e-6} if is_flexible else {"cone": "elliptic"}
    air = AIR_DENSITY * ("bending" in physics)
    step = FLEX_TIMESTEP if is_flexible else RIGID_TIMESTEP
    _add_element(root, "option", timestep=step, gravity=(0, 0, -physics["gravity"]), density=air, **solver)
    if not is_flexible:
        _add_element(
            _add_element(root, "default"), "geom", **_compute_contact_attributes(physics, conditions.bodies[0].size[0])
        )
    world, materials = _add_element(root, "worldbody"), (*appearance.materials, appearance.floor, appearance.wall)
    for index, body in enumerate((*conditions.bodies, *conditions.fixtures, *appearance.distractors)):
        if index >= len(conditions.bodies):
            collision_mask = int(index < len(conditions.bodies) + len(conditions.fixtures))
            _add_element(
                world,
                "geom",
                **_get_geom_attributes(body, index),
                **_get_pose_attributes(body),
                contype=collision_mask,
                conaffinity=collision_mask,
            )
        elif is_flexible:
            (_add_sheet if body.shape == "sheet" else _add_soft_body)(world, body, physics)
        else:
            frame = _add_element(world, "body", **_get_pose_attributes(body))
            _add_element(frame, "freejoint")
            _add_element(
                frame, "geom", **_get_geom_attributes(body, index), mass=physics.get("mass_ratio", 1) if index else 1
            )
    _add_environment(root, world, appearance, is_flexible)

    model = mujoco.MjModel.from_xml_string(tostring(root, "unicode"))
    data = mujoco.MjData(model)
    model.tex_data[:] = np.concatenate(
        [
            np.resize(material.render_texture(TEXTURE_SIDE), 3 * rows * TEXTURE_SIDE)
            for material, rows in zip(materials, model.tex_height, strict=True)
        ]
    )
    if not is_flexible:
        data.qvel[:] = [speed for body in conditions.bodies for speed in (*body.velocity, *body.angular_velocity)]
    mujoco.mj_forward(model, data)
    return model, data


def _compute_contact_attributes(physics: PhysicalParameters, radius: float) -> dict[str, Any]:
    """Models contact as a non-adhesive spring and damper, whose restitution has a closed form."""

    def compute_restitution_error(damping_ratio: float) -> float:
        return math.exp(-2 * damping_ratio * math.acos(damping_ratio) / math.sqrt(1 - damping_ratio**2)) - physics.get(
            "restitution", 0.15
        )

    rolling = physics.get("rolling_resistance", 0) * radius
    return {
        "solref": (-(CONTACT_FREQUENCY**2), -2 * CONTACT_FREQUENCY * brentq(compute_restitution_error, 0, 0.999)),
        "solimp": (0.99, 0.99, 0.001),
        "friction": (physics.get("friction", 1.0 if rolling else 0.5), 0.005, rolling),
        "condim": 6 if rolling else 3,
    }


def _add_soft_body(world: Element, body: Body, physics: PhysicalParameters) -> None:
    side = 2 * body.size[0]
    kind = {"box": "grid", "sphere": "ellipsoid"}.get(body.shape, body.shape)
    volume = side**3 * {"box": 1, "sphere": math.pi / 6, "cylinder": math.pi / 4}[body.shape]
    grid = {"count": (SOFT_POINTS,) * 3, "spacing": (side / (SOFT_POINTS - 1),) * 3, "dim": 3, "dof": "quadratic"}
    flex = _add_flex(world, body, type=kind, mass=SOFT_DENSITY * volume, radius=0.003, **grid)
    _add_element(flex, "elasticity", young=physics["young"], poisson=0.3, damping=physics["damping"])


def _add_sheet(world: Element, body: Body, physics: PhysicalParameters) -> None:
    last, (x, y, _) = SHEET_POINTS - 1, body.size
    grid = {"count": (SHEET_POINTS, SHEET_POINTS, 1), "spacing": (2 * x / last, 2 * y / last, 0.1), "dim": 2}
    air = {"inertiabox": 2 * math.sqrt(x * y) / SHEET_POINTS}  # so that the points' drag adds up to the sheet's
    flex = _add_flex(world, body, type="grid", mass=physics["density"] * 4 * x * y, radius=0.008, **grid, **air)
    _add_element(flex, "edge", equality="true", solref=(0.005, 1))
    young = 12 * physics["bending"] / SHEET_THICKNESS**3
    _add_element(flex, "elasticity", young=young, poisson=0, thickness=SHEET_THICKNESS, elastic2d="bend")
    for corner in body.pins:
        _add_element(flex, "pin", grid=tuple(last * end for end in corner))


def _add_flex(world: Element, body: Body, **attributes: Any) -> Element:
    flex = _add_element(world, "flexcomp", name="flex", material=0, **_get_pose_attributes(body), **attributes)
    _add_element(flex, "contact", selfcollide="none", solref=(0.005, 1), priority=1)
    return flex


def _add_environment(root: Element, world: Element, appearance: Appearance, is_flexible: bool) -> None:
    camera, light, floor_index = appearance.camera, appearance.light, len(appearance.materials)
    assets = _add_element(root, "asset")
    for index, material in enumerate((*appearance.materials, appearance.floor, appearance.wall)):
        is_flat = index >= floor_index or (is_flexible and not index)
        sizes = {"width": TEXTURE_SIDE, "height": TEXTURE_SIDE}
        _add_element(assets, "texture", name=index, type="2d" if is_flat else "cube", builtin="flat", **sizes)
        specular = {"specular": material.specular, "shininess": 0.2 + 0.7 * material.specular}
        _add_element(
            assets, "material", name=index, texture=index, texuniform=str(index >= floor_index).lower(), **specular
        )
    _add_element(world, "geom", type="plane", size=(20, 20, 1), material=floor_index)
    wall = {"pos": (0, appearance.wall_distance, 0), "euler": (90, 0, 0), "contype": 0, "conaffinity": 0}
    _add_element(world, "geom", type="plane", size=(20, 20, 1), material=floor_index + 1, **wall)
    light_attributes = {
        "dir": light.direction,
        "pos": tuple(-4 * part for part in light.direction),
        "diffuse": light.rgb,
    }
    _add_element(world, "light", directional="true", castshadow=str(light.shadows).lower(), **light_attributes)
    rotation = Rotation.from_euler("ZXZ", (camera.azimuth, 90 - camera.elevation, camera.roll), degrees=True)
    position = tuple(camera.look_at + rotation.apply((0, 0, camera.distance)))
    _add_element(
        world, "camera", pos=position, xyaxes=tuple(rotation.as_matrix().T[:2].flat), fovy=camera.field_of_view
    )

    _add_element(root, "statistic", extent=3, center=(0, 0, 0.5))
    visual = _add_element(root, "visual")
    _add_element(visual, "global", offwidth=camera.width, offheight=camera.height)
    _add_element(visual, "quality", shadowsize=1024, offsamples=4, numslices=24, numstacks=12, numquads=1)
    _add_element(visual, "headlight", ambient=(light.ambient,) * 3, diffuse=(0.25,) * 3, specular=(0, 0, 0))
    _add_element(visual, "map", znear=0.1)


def _get_geom_attributes(body: Body, material: int) -> dict[str, Any]:
    x, _, z = body.size
    size = {"sphere": (x,), "cylinder": (x, z), "capsule": (x, z - x)}.get(body.shape, body.size)
    return {"type": body.shape, "size": size, "material": material}


def _get_pose_attributes(body: Body) -> dict[str, Any]:
    return {"pos": body.position, "euler": body.angles}


def _add_element(parent: Element, tag: str, **attributes: Any) -> Element:
    texts = {
        key: " ".join(map(str, value)) if isinstance(value, tuple) else str(value) for key, value in attributes.items()
    }
    return SubElement(parent, tag, texts)
