"""The JSON of `points` and `scene`."""

import json
import re

import numpy as np
import pytest

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.motion.editing.points_input import parse_points
from comfyui_viper.models.motion.editing.scene_input import SceneInput, compute_image_hash, parse_scene
from comfyui_viper.models.motion.scene import SceneEdits
from comfyui_viper.models.motion.tracking.point_prompt import Click, PointPrompt

SCENE_JSON = """{"image": "a", "subjects": [[0.1, 0.2]], "support": 0.9, "pivot": [0.5, -0.2], "direction": "left",
    "fluid_origin": [0, 1], "fluid_color": "#ff8000", "clip": "b", "parameters": {"restitution": 0}}"""


def test_points_are_parsed_and_apply_only_to_their_clip():
    parsed = parse_points('{"clip": "a", "clicks": [{"time": 1, "x": 0, "y": 0.5, "include": false}], "span": [0, 2]}')
    assert parsed.prompt == PointPrompt((Click(1, 0, 0.5, is_included=False),), (0, 2))
    assert parsed.applies_to("a") and not parsed.applies_to("b")
    assert parse_points(" ").prompt == PointPrompt() and parse_points('{"span": [0, 1]}').applies_to("b")


def test_scene_edits_belong_to_the_image_and_values_to_the_clip():
    parsed = parse_scene(SCENE_JSON)
    assert parsed == SceneInput(
        SceneEdits(((0.1, 0.2),), 0.9, (0.5, -0.2)), -1, (0, 1), (255, 128, 0), "a", {"restitution": 0}, "b"
    )
    assert parsed.select_applicable("a", "b") == (parsed, [])
    assert parsed.select_applicable("x", "b") == (SceneInput(parameters={"restitution": 0}, clip_hash="b"), ["image"])
    assert parsed.select_applicable("x", "x") == (SceneInput(), ["image", "clip"])
    applicable, mismatches = parsed.select_applicable("a", "x")
    assert (applicable.edits, applicable.parameters, mismatches) == (parsed.edits, {}, ["clip"])


def test_an_image_has_the_same_hash_as_floats_and_as_bytes():
    image = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    assert compute_image_hash(image) == compute_image_hash(image.astype(np.float32) / 255)
    assert compute_image_hash(image) not in (
        compute_image_hash(image[::-1]),
        compute_image_hash(image.reshape(6, 4, 3)),
    )


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (parse_points, "{clicks", "points is not valid JSON"),
        (parse_points, "[" * 60_000, "points is not valid JSON"),
        (parse_points, " " * 70_000, "points has more than 65,536 characters"),
        (parse_points, "[]", "points must be a JSON object"),
        (parse_points, '{"click": []}', "points has the unknown key 'click'"),
        (
            parse_points,
            '{"clicks": [{"time": 0, "x": 120, "y": 0}]}',
            "points.clicks[0].x must be a number from 0 to 1",
        ),
        (parse_points, '{"clicks": [{"x": 0, "y": 0}]}', "points.clicks[0].time must be a number"),
        (parse_points, '{"clicks": [{"time": 0, "x": 0, "y": 0, "include": 1}]}', "include must be true or false"),
        (parse_points, '{"span": [2, 1]}', "points.span must end after it starts"),
        (parse_scene, '{"support": NaN}', "scene.support must be a number"),
        (parse_scene, '{"support": true}', "scene.support must be a number"),
        (parse_scene, '{"subjects": [0.5, 0.5]}', "scene.subjects[0] must be an array of 2 items"),
        (parse_scene, json.dumps({"subjects": [[0, 0]] * 17}), "scene.subjects must be an array of at most 16"),
        (parse_scene, '{"pivot": [0.5, -6]}', "scene.pivot[1] must be a number from -4 to 5"),
        (parse_scene, '{"direction": "up"}', 'scene.direction must be "left" or "right"'),
        (parse_scene, '{"fluid_color": "red"}', "scene.fluid_color must be a color"),
        (parse_scene, '{"image": 1}', "scene.image must be a string"),
        (
            parse_scene,
            '{"parameters": {"restitution": 2}}',
            "scene.parameters.restitution must be a number from 0 to 1",
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_malformed_json_is_refused_by_name(parse, text, message):
    with pytest.raises(ViperError, match=re.escape(message)):
        parse(text)
