"""The randomized appearance of a clip: materials, camera, light and distractors."""

import colorsys
import math
from dataclasses import dataclass
from random import Random

import numpy as np
from scipy import ndimage

from .events import Body, InitialConditions, Vector

SECONDS, LARGE_SECONDS = 2.05, 3.05
LARGE_FRACTION, LARGE_PIXELS = 0.1, 832 * 480
PATTERNS = ("plain", "striped", "chequered", "spotted", "mottled")
HUES = {
    "red": 0,
    "orange": 0.075,
    "yellow": 0.15,
    "green": 0.33,
    "teal": 0.48,
    "blue": 0.61,
    "purple": 0.77,
    "pink": 0.9,
}
GRAY_LEVELS = {"black": 0.1, "grey": 0.5, "white": 0.92}


@dataclass(frozen=True)
class Material:
    color_name: str
    rgb: Vector
    secondary_rgb: Vector
    pattern: str
    repeats: int
    specular: float
    seed: int

    @classmethod
    def sample_random(cls, rng: Random, is_muted: bool = False) -> "Material":
        color_name = rng.choice([*HUES, *GRAY_LEVELS, *(["white", "white", "grey"] if is_muted else [])])
        if color_name in GRAY_LEVELS:
            rgb: Vector = tuple(GRAY_LEVELS[color_name] + rng.uniform(-0.04, 0.04) for _ in range(3))
        else:
            saturation = rng.uniform(0.15, 0.55) if is_muted else rng.uniform(0.6, 1)
            rgb = colorsys.hsv_to_rgb(
                (HUES[color_name] + rng.uniform(-0.02, 0.02)) % 1, saturation, rng.uniform(0.5, 1)
            )
        blend_target, blend_fraction = rng.choice((0, 1)), rng.uniform(0.1, 0.35) if is_muted else rng.uniform(0.3, 0.7)
        secondary_rgb = tuple(level + blend_fraction * (blend_target - level) for level in rgb)
        pattern = rng.choice(("plain", *PATTERNS))
        return cls(
            color_name=color_name,
            rgb=rgb,
            secondary_rgb=secondary_rgb,
            pattern=pattern,
            repeats=rng.randint(2, 5),
            specular=rng.random() * (not is_muted),
            seed=rng.getrandbits(32),
        )

    @property
    def description(self) -> str:
        return self.color_name if self.pattern == "plain" else f"{self.pattern} {self.color_name}"

    def render_texture(self, side: int) -> np.ndarray:
        """Returns a tileable texture, uint8 [side, side, 3]."""
        y_wave, x_wave = np.sin((np.mgrid[:side, :side] + 0.5) * 2 * np.pi * self.repeats / side)
        if self.pattern == "mottled":
            noise = np.random.default_rng(self.seed).normal(size=(side, side))
            layers = [ndimage.gaussian_filter(noise, side / scale / self.repeats, mode="wrap") for scale in (6, 24)]
            mix = 0.5 + np.sum([layer / layer.std() for layer in layers], 0) / 5
        else:
            waves = {
                "striped": (y_wave, x_wave)[self.seed % 2],
                "chequered": y_wave * x_wave,
                "spotted": y_wave + x_wave - 1,
            }
            mix = 0.5 + 6 * waves.get(self.pattern, np.full_like(y_wave, -1))
        texture = self.rgb + np.clip(mix, 0, 1)[..., None] * np.subtract(self.secondary_rgb, self.rgb)
        return (255 * texture).round().astype(np.uint8)


@dataclass(frozen=True)
class Camera:
    height: int
    width: int
    fps: int
    seconds: float
    shutter: float
    """The exposure, as a fraction of the frame interval."""
    defocus: float
    """The blur radius, as a fraction of the frame's height."""
    field_of_view: float
    """Vertical. This and the next three fields are in degrees."""
    azimuth: float
    elevation: float
    roll: float
    look_at: Vector
    distance: float

    @classmethod
    def sample_random(cls, rng: Random, conditions: InitialConditions, pixels: int) -> "Camera":
        is_large = rng.random() < LARGE_FRACTION
        pixels = max(pixels, min(4 * pixels, LARGE_PIXELS)) if is_large else pixels
        aspect = rng.choice([1.75, 1.75, 1.75, 4 / 3, *([1, 1 / 1.75] if conditions.width < 1.5 else [])])
        height = round(math.sqrt(pixels / aspect) / 16) * 16
        width, field_of_view = pixels // height // 16 * 16, rng.uniform(22, 48)
        visible_height = max(1.2 * conditions.height + 0.15, conditions.width * height / width) * rng.uniform(1.05, 1.3)
        azimuth = rng.uniform(-30, 30)
        depth_offset = conditions.width / 2 * abs(math.sin(math.radians(azimuth)))  # of the action's nearer end
        return cls(
            height=height,
            width=width,
            fps=rng.choice((16, 24, 25, 30, 32)),
            seconds=LARGE_SECONDS if is_large else SECONDS,
            shutter=rng.choice((0, rng.uniform(0.2, 0.8))),
            defocus=rng.choice((0, 0, 0, rng.uniform(0.002, 0.006))),
            field_of_view=field_of_view,
            azimuth=azimuth,
            elevation=rng.uniform(2, 22),
            roll=rng.uniform(-3, 3),
            look_at=(rng.uniform(-0.1, 0.1), 0, conditions.height / 2 + rng.uniform(-0.04, 0.04)),
            distance=visible_height / 2 / math.tan(math.radians(field_of_view / 2)) + depth_offset / 2,
        )

    @property
    def frame_count(self) -> int:
        return math.ceil(self.seconds * self.fps)


@dataclass(frozen=True)
class Light:
    direction: Vector
    rgb: Vector
    ambient: float
    shadows: bool

    @classmethod
    def sample_random(cls, rng: Random) -> "Light":
        intensity, warmth = rng.uniform(0.35, 0.7), rng.uniform(-0.12, 0.15)
        direction = (rng.uniform(-0.8, 0.8), rng.uniform(0.35, 1), -1)  # grazing light causes shadow acne
        return cls(
            direction=direction,
            rgb=(intensity * (1 + warmth), intensity, intensity * (1 - warmth)),
            ambient=rng.uniform(0.25, 0.55),
            shadows=rng.random() < 0.8,
        )


@dataclass(frozen=True)
class Appearance:
    camera: Camera
    light: Light
    floor: Material
    wall: Material
    wall_distance: float
    materials: tuple[Material, ...]
    """One for each body, then each fixture, and then each distractor."""
    distractors: tuple[Body, ...]
    """Static bodies behind the action, some of which resemble the moving ones."""

    @classmethod
    def sample_random(cls, rng: Random, conditions: InitialConditions, pixels: int) -> "Appearance":
        floor = Material.sample_random(rng, is_muted=True)
        wall = Material.sample_random(rng, is_muted=True)
        distance = rng.uniform(1.3, 3)
        distractors = tuple(_sample_distractor(rng, distance) for _ in range(rng.choice((0, 1, 2, 4, 7))))
        materials: list[Material] = []
        while len(materials) < len(conditions.bodies) + len(conditions.fixtures) + len(distractors):
            material = Material.sample_random(rng)
            if min(math.dist(material.rgb, other.rgb) for other in (floor, wall, *materials[:1])) > 0.3:
                materials.append(material)
        camera, light = Camera.sample_random(rng, conditions, pixels), Light.sample_random(rng)
        return cls(
            camera=camera,
            light=light,
            floor=floor,
            wall=wall,
            wall_distance=distance,
            materials=tuple(materials),
            distractors=distractors,
        )

    def build_prompt(self, conditions: InitialConditions) -> str:
        start = conditions.prompt_template.format(body=self.materials[0].description)
        background = f"a {self.floor.description} floor and a {self.wall.description} wall"
        text = f"{start}, in a room with {background}. The camera is still."
        return text.replace("A orange", "An orange").replace(" a orange", " an orange")


def _sample_distractor(rng: Random, wall_distance: float) -> Body:
    shape, radius = rng.choice(("sphere", "box", "box", "cylinder", "capsule")), rng.uniform(0.06, 0.22)
    size = (radius, radius, radius * (1 if shape == "sphere" else rng.uniform(1.1, 3)))
    return Body(
        shape, size, (rng.uniform(-2, 2), rng.uniform(0.9, wall_distance - radius), size[2]), (0, 0, rng.uniform(0, 90))
    )
