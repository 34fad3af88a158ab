"""Renders the clip and the images in web/samples, by ray marching signed distance fields."""

import math
from collections.abc import Callable
from pathlib import Path

import av
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

Point = tuple[float, float, float]
Part = tuple[Tensor, Point | Tensor]
Body = Callable[[Tensor], list[Part]]
"""Maps points [count, 3] to each part's signed distance and color. The floor is y = 0, and the wall z = WALL_Z."""

OUTPUT_DIRECTORY = Path(__file__).resolve().parents[1] / "web" / "samples"
WALL_Z, FPS, SECONDS = 3.5, 24, 2.75
LIGHT_DIRECTION = F.normalize(torch.tensor([-0.3, 1.0, -0.4]), dim=0)


def compute_ellipsoid_distance(points: Tensor, center: Point, radii: Point) -> Tensor:
    return (((points - torch.tensor(center)) / torch.tensor(radii)).norm(dim=-1) - 1) * min(radii)


def blend_distances(a: Tensor, b: Tensor, blend_radius: float) -> Tensor:
    return torch.minimum(a, b) - (blend_radius - (a - b).abs()).clamp(min=0) ** 2 / (4 * blend_radius)


def rotate_points(points: Tensor, a: int, b: int, angle: float) -> Tensor:
    result = points.clone()
    result[:, a] = points[:, a] * math.cos(angle) - points[:, b] * math.sin(angle)
    result[:, b] = points[:, a] * math.sin(angle) + points[:, b] * math.cos(angle)
    return result


def evaluate_duck(points: Tensor) -> list[Part]:
    points = rotate_points(points, 0, 2, 0.55)
    points[:, 2].abs_()
    body = blend_distances(
        compute_ellipsoid_distance(points, (0, -0.3, 0), (0.75, 0.48, 0.58)),
        compute_ellipsoid_distance(points, (-0.7, 0, 0), (0.17, 0.24, 0.2)),
        0.4,
    )
    body = blend_distances(body, compute_ellipsoid_distance(points, (0.3, 0.4, 0), (0.4, 0.39, 0.38)), 0.14)
    body = blend_distances(
        body,
        compute_ellipsoid_distance(rotate_points(points, 0, 1, 0.25), (-0.04, -0.25, 0.48), (0.4, 0.22, 0.16)),
        0.04,
    )
    bill = blend_distances(
        compute_ellipsoid_distance(points, (0.7, 0.34, 0), (0.24, 0.07, 0.2)),
        compute_ellipsoid_distance(points, (0.66, 0.26, 0), (0.2, 0.05, 0.16)),
        0.02,
    )
    eye = compute_ellipsoid_distance(points, (0.53, 0.53, 0.22), (0.06, 0.07, 0.06))
    return [(body, (1.0, 0.66, 0.02)), (bill, (0.95, 0.16, 0.02)), (eye, (0.01, 0.01, 0.01))]


def evaluate_mug(points: Tensor) -> list[Part]:
    x, y, z = points.unbind(-1)
    radius = torch.hypot(x, z)
    side = torch.hypot(radius - 0.55, (y.abs() - 0.58).clamp(min=0)) - 0.045
    handle = (torch.hypot(torch.hypot(x - 0.6, y) - 0.33, z) - 0.07).maximum(0.55 - radius)
    coffee = (radius - 0.55).maximum(y.abs() - 0.44)
    return [(blend_distances(side, handle, 0.06), (0.03, 0.22, 0.6)), (coffee, (0.06, 0.02, 0.008))]


def build_ball(angle: float) -> Body:
    def evaluate_parts(points: Tensor) -> list[Part]:
        stripe = (rotate_points(points, 0, 1, angle)[:, 1:2].abs() < 0.2).float()
        return [(points.norm(dim=-1) - 1, torch.tensor([0.8, 0.03, 0.03]).lerp(torch.tensor(0.9), stripe))]

    return evaluate_parts


def shade_background(points: Tensor, on_floor: Tensor, wall_color: Point) -> Tensor:
    x, y, z = points.unbind(-1)
    plank = (x / 0.7).floor()
    grain = torch.sin(70 * x + 3 * torch.sin(1.3 * z + 5 * plank) + 2 * torch.sin(17 * x))
    shade = (1 + 0.1 * torch.sin(12.9 * plank) + 0.04 * grain) * (1 - 0.45 * ((x / 0.7 - plank) < 0.02))
    wall_colors = torch.where((y < 0.3)[:, None], 0.85, torch.tensor(wall_color)) * (1 - 0.3 * (-6 * y).exp())[:, None]
    return torch.where(on_floor[:, None], shade[:, None] * torch.tensor([0.58, 0.37, 0.2]), wall_colors)


def render_image(
    body: Body,
    *,
    position: Point,
    scale: float,
    size: tuple[int, int],
    eye: Point,
    look_at_height: float,
    wall_color: Point,
) -> Image.Image:
    """`body` fits in a sphere of radius 1.2 before `scale`. The camera at `eye` looks at (0, `look_at_height`, 0)."""
    (width, height), origin, center = (2 * side for side in size), torch.tensor(eye), torch.tensor(position)
    up, across = torch.meshgrid(
        torch.linspace(1, -1, height), torch.linspace(-1, 1, width) * width / height, indexing="ij"
    )
    rays = torch.stack([across, up, torch.full_like(up, 3.6)], -1).reshape(-1, 3)
    rays = F.normalize(rotate_points(rays, 1, 2, math.atan2(eye[1] - look_at_height, -eye[2])), dim=-1)

    def compute_distance(points: Tensor) -> Tensor:
        return torch.stack([part for part, _ in body((points - center) / scale)]).amin(0) * scale

    def is_near_body(starts: Tensor, directions: Tensor, radius: float) -> Tensor:
        return torch.linalg.cross((center - starts).expand_as(directions), directions).norm(dim=-1) < radius

    to_floor, to_wall = -origin[1] / rays[:, 1].clamp(max=-1e-6), (WALL_Z - origin[2]) / rays[:, 2]
    points, on_floor = origin + rays * to_floor.minimum(to_wall)[:, None], to_floor < to_wall
    normals = torch.where(on_floor[:, None], torch.tensor([0.0, 1, 0]), torch.tensor([0.0, 0, -1]))
    colors, gloss = shade_background(points, on_floor, wall_color), torch.zeros(len(rays))

    near = is_near_body(origin, rays, 1.2 * scale).nonzero()[:, 0]
    ray_points, directions = origin.expand(len(near), 3), rays[near]
    for _ in range(70):
        ray_points = ray_points + directions * compute_distance(ray_points).clamp(max=2)[:, None]
    hit = compute_distance(ray_points) < 3e-3
    near, ray_points = near[hit], ray_points[hit]
    gradients = torch.stack(
        [compute_distance(ray_points + step) - compute_distance(ray_points - step) for step in 2e-3 * torch.eye(3)], -1
    )
    parts = body((ray_points - center) / scale)
    part_colors = torch.stack([torch.as_tensor(color).expand(len(ray_points), 3) for _, color in parts])
    points[near], normals[near], gloss[near] = ray_points, F.normalize(gradients, dim=-1), 1
    colors[near] = part_colors[torch.stack([part for part, _ in parts]).argmin(0), torch.arange(len(ray_points))]

    light, shaded = torch.ones(len(rays)), is_near_body(points, LIGHT_DIRECTION.expand_as(points), 1.2 * scale + 0.5)
    starts, ray_lengths = (points + 0.02 * normals)[shaded], torch.full((int(shaded.sum()),), 0.03)
    visibility = torch.ones_like(ray_lengths)
    for _ in range(40):
        gap = compute_distance(starts + ray_lengths[:, None] * LIGHT_DIRECTION)
        visibility, ray_lengths = visibility.minimum(0.5 + 3 * gap / ray_lengths), ray_lengths + gap.clamp(0.02, 0.25)
    visibility = visibility.clamp(0, 1)
    light[shaded] = visibility * visibility * (3 - 2 * visibility)

    sun, facing = (normals @ LIGHT_DIRECTION).clamp(min=0) * light, -(rays * normals).sum(-1)
    specular = (
        0.7 * light * (F.normalize(LIGHT_DIRECTION - rays, dim=-1) * normals).sum(-1).clamp(min=0) ** 70
        + 0.2 * (1 - facing) ** 4
    )
    linear = colors * (0.32 + 0.08 * normals[:, 1] + 0.2 * facing + 0.6 * sun)[:, None] + (gloss * specular)[:, None]
    linear = linear.reshape(height, width, 3) * (1 - 0.07 * ((across + 0.5) ** 2 + up**2))[..., None]
    return Image.fromarray((linear.clamp(0, 1) ** (1 / 2.2) * 255).byte().numpy()).reduce(2)


def compute_bounce_height(time: float, drop: float = 2.1, restitution: float = 0.72, gravity: float = 24.0) -> float:
    """Returns the height at `time` of a body that is released from `drop` at time 0."""
    speed = math.sqrt(2 * gravity * drop)
    time += speed / gravity
    while speed > 0.1 and time > 2 * speed / gravity:
        time, speed = time - 2 * speed / gravity, speed * restitution
    return max(0.0, speed * time - gravity * time**2 / 2)


def render_clip_frame(time: float, size: tuple[int, int]) -> Image.Image:
    position = (-0.7 + 1.5 * (1 - (1 - time / SECONDS) ** 2), 0.3 + compute_bounce_height(time), 0.0)
    return render_image(
        build_ball(0.5),
        position=position,
        scale=0.3,
        size=size,
        eye=(0, 1.9, -6.2),
        look_at_height=1.3,
        wall_color=(0.62, 0.66, 0.7),
    )


def main() -> None:
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    images = {
        "duck": render_image(
            evaluate_duck,
            position=(-0.5, 2.1, 0),
            scale=0.55,
            size=(640, 640),
            eye=(0, 2.1, -5.7),
            look_at_height=1.35,
            wall_color=(0.2, 0.52, 0.6),
        ),
        "duck_resting": render_image(
            evaluate_duck,
            position=(-0.3, 0.39, 0),
            scale=0.5,
            size=(640, 640),
            eye=(0, 1.9, -5.7),
            look_at_height=1.15,
            wall_color=(0.2, 0.52, 0.6),
        ),
        "mug": render_image(
            evaluate_mug,
            position=(-0.15, 0.625, 0),
            scale=1.0,
            size=(384, 512),
            eye=(0, 3.0, -4.6),
            look_at_height=0.7,
            wall_color=(0.8, 0.7, 0.6),
        ),
        "ball": render_image(
            build_ball(0.5),
            position=(0, 0.7, 0),
            scale=0.7,
            size=(640, 400),
            eye=(0, 1.8, -4.4),
            look_at_height=0.7,
            wall_color=(0.62, 0.66, 0.7),
        ),
    }
    for name, image in images.items():
        image.save(OUTPUT_DIRECTORY / f"viper_{name}.jpg", quality=90)
    with av.open(str(OUTPUT_DIRECTORY / "viper_bounce.mp4"), "w") as file:
        stream = file.add_stream("libx264", FPS, {"crf": "20"}, width=480, height=360, pix_fmt="yuv420p")
        for index in range(round(FPS * SECONDS)):
            file.mux(stream.encode(av.VideoFrame.from_image(render_clip_frame(index / FPS, (480, 360)))))
        file.mux(stream.encode())


if __name__ == "__main__":
    main()
