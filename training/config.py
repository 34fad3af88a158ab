"""The training config. Each dataclass is one TOML table, and each field one key."""

import difflib
import tomllib
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, ConfigDict, Field, StrictBool, TypeAdapter, ValidationError, ValidationInfo
from pydantic_core import ErrorDetails

from ..models.errors import ErrorCollector, ViperError
from ..models.files import MAX_HIDDEN_SIZE, MAX_QUERIES, read_text
from ..models.motion.config import SAM
from ..models.physics import prompts
from ..models.wan.config import A14B, AREA_LIMITS, FRAME_COUNT_LIMITS, WAN_CONFIGS, WanConfig
from .simulation import DEFAULT_PIXELS

STAGES = ("align", "transfer", "adapt")
DEFAULT_SHIFT = 30.0
"""Motion is determined at high noise, so most training steps go there."""
A14B_TARGETS = {"frames": 49, "max_pixels": 640 * 384, "large_share": 0.1}
"""Target sizes that fit 24 GB of VRAM. They apply if a config sets neither `frames` nor `max_pixels`."""
EXPECTED_VALUES = {
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a number",
    "string_type": "text in quotes",
    "string_too_long": "at most {max_length:,} characters long",
    "greater_than_equal": "at least {ge:,}",
    "less_than_equal": "at most {le:,}",
    "literal_error": "one of: {expected}",
    "value_error": "a path. Put a Windows path in single quotes",
}
"""The description of a valid value, by the type of pydantic's error."""


def make_range_field(minimum: float, maximum: float) -> Any:
    return Field(strict=True, ge=minimum, le=maximum)


def _resolve_path(value: object, info: ValidationInfo) -> Path:
    if not isinstance(value, str) or not value.strip() or min(value) < " ":
        raise ValueError
    return Path(str(info.context), Path(value).expanduser())


ConfigPath = Annotated[Path, BeforeValidator(_resolve_path)]
Text = Annotated[str, Field(max_length=prompts.MAX_TEXT_CHARACTERS)]
LearningRate = Annotated[float, make_range_field(0, 1)]
Count = Annotated[int, make_range_field(1, 10**9)]
Precision = Literal["auto", "bf16", "fp32"]


@dataclass(frozen=True)
class ModelConfig:
    type: Literal[tuple(WAN_CONFIGS)]  # type: ignore[valid-type]
    folder: ConfigPath | None = None
    dit: ConfigPath | None = None
    high_noise: ConfigPath | None = None
    low_noise: ConfigPath | None = None
    vae: ConfigPath | None = None
    text_encoder: ConfigPath | None = None
    precision: Precision = "auto"
    fp8: StrictBool = False
    offload_blocks: Annotated[int, make_range_field(0, 1000)] = 0
    gradient_checkpointing: StrictBool = True
    comfyui: ConfigPath | None = None

    @property
    def wan_config(self) -> WanConfig:
        return WAN_CONFIGS[self.type]


@dataclass(frozen=True)
class DataConfig:
    path: ConfigPath
    frames: Annotated[int, make_range_field(*FRAME_COUNT_LIMITS)] = 0
    max_pixels: Annotated[int, make_range_field(*AREA_LIMITS)] = 0
    large_share: Annotated[float, make_range_field(0, 1)] = 1.0
    small_frames: Annotated[int, make_range_field(*FRAME_COUNT_LIMITS)] = 33
    small_pixels: Annotated[int, make_range_field(*AREA_LIMITS)] = DEFAULT_PIXELS
    repeats: Annotated[int, make_range_field(1, 1000)] = 0
    held_out: Annotated[int, make_range_field(0, 10_000)] = 8
    captioner: Text = ""
    cache: ConfigPath | None = None


@dataclass(frozen=True)
class AdapterConfig:
    mllm: Text = "Qwen3-VL-4B-Instruct"
    start_from: ConfigPath | None = None
    queries: Annotated[int, make_range_field(1, MAX_QUERIES)] = 64
    query_std: Annotated[float, make_range_field(1e-6, 1000)] | None = None
    hidden: Annotated[int, make_range_field(1, MAX_HIDDEN_SIZE)] = 0
    frames: Annotated[int, make_range_field(*prompts.FRAME_LIMITS)] = prompts.DEFAULT_FRAME_COUNT
    max_pixels: Annotated[int, make_range_field(*prompts.PIXEL_LIMITS)] = prompts.DEFAULT_MAX_PIXELS
    system_prompt: Text = prompts.SYSTEM_PROMPT
    question: Text = prompts.ENCODE_QUESTION
    standardise: StrictBool = True
    precision: Precision = "auto"
    cache_gb: Annotated[float, make_range_field(0, 1 << 16)] = 8.0


@dataclass(frozen=True)
class TrainConfig:
    seed: Annotated[int, make_range_field(0, 1 << 62)] = 0
    batch_size: Annotated[int, make_range_field(1, 1024)] = 1
    accumulation: Annotated[int, make_range_field(1, 1024)] = 1
    draws: Annotated[int, make_range_field(1, 64)] = 1
    shift: Annotated[float, make_range_field(0.1, 1000)] = 0.0
    feature_noise: Annotated[float, make_range_field(0, 10)] = 0.0
    experts: Literal["high_noise", "both"] = "high_noise"
    warmup: Annotated[int, make_range_field(0, 10**6)] = 100
    save_every: Count = 100
    evaluate_every: Count = 250
    samples: Annotated[int, make_range_field(0, 64)] = 1
    sam: Text = SAM

    def compute_global_batch_size(self, world_size: int) -> int:
        return self.batch_size * self.accumulation * world_size


@dataclass(frozen=True)
class StageConfig:
    steps: Count
    query_lr: LearningRate | None = None
    connector_lr: LearningRate | None = None


@dataclass(frozen=True)
class AlignConfig(StageConfig):
    looks: Count = 8


@dataclass(frozen=True)
class AdaptConfig(StageConfig):
    lora_lr: LearningRate = 1e-4
    rank: Annotated[int, make_range_field(1, 1024)] = 32


@dataclass(frozen=True)
class ConfigTables:
    """A config's tables as its file states them."""

    __pydantic_config__ = ConfigDict(extra="forbid")  # for its tables too

    output: ConfigPath
    model: ModelConfig
    data: DataConfig
    adapter: AdapterConfig = AdapterConfig()
    train: TrainConfig = TrainConfig()
    align: AlignConfig | None = None
    transfer: StageConfig | None = None
    adapt: AdaptConfig | None = None

    @property
    def stages(self) -> dict[str, StageConfig]:
        return {name: getattr(self, name) for name in STAGES if getattr(self, name)}


@dataclass(frozen=True, kw_only=True)
class Config(ConfigTables):
    """A config with its defaults filled in. A scale or learning rate that is None is measured when the run starts."""

    explicit_keys: frozenset[str]
    """The keys that the file sets, as `table.key`."""
    uses_legacy_defaults: bool = False

    @property
    def experts(self) -> tuple[str, ...]:
        """The names of the experts that are trained."""
        return self.model.wan_config.experts[: 1 if self.train.experts == "high_noise" else None]

    @property
    def noise_range(self) -> tuple[float, float]:
        return self.model.wan_config.get_noise_range(0, len(self.experts) - 1)

    def with_defaults(self, **tables: dict[str, Any]) -> "Config":
        """Returns a copy with the values in `tables`, for those keys that the file does not set."""
        updated = {}
        for name, values in tables.items():
            if table := getattr(self, name):
                defaults = {key: value for key, value in values.items() if f"{name}.{key}" not in self.explicit_keys}
                updated[name] = replace(table, **defaults)
        return replace(self, **updated)

    def with_legacy_defaults(self) -> "Config":
        """Returns a copy with the fixed defaults of checkpoints that predate measured scales and learning rates."""
        wan_config, rates = self.model.wan_config, {"query_lr": 1e-4, "connector_lr": 1e-4}
        return replace(self, uses_legacy_defaults=True).with_defaults(
            data=_get_native_size(wan_config),
            adapter={"query_std": 0.02},
            train={"shift": wan_config.training_shift, "experts": "both"},
            **dict.fromkeys(STAGES, rates),
        )


def load_config(path: Path) -> Config:
    """Reads and validates the TOML file at `path`, and reports every error at once. Paths are relative to the file."""
    document = _parse_toml(path)
    try:
        tables = TypeAdapter(ConfigTables).validate_python(document, context=path.parent)
    except ValidationError as error:
        raise ViperError(*(_format_validation_error(details, path) for details in error.errors())) from None
    errors, wan_config, data = ErrorCollector(), tables.model.wan_config, tables.data
    if not tables.stages:
        errors.append(f"{path.name} has no stage. Add [transfer], with its steps.")
    for key, frames in (("frames", data.frames or wan_config.frame_count), ("small_frames", data.small_frames)):
        with errors.collect():
            wan_config.check_frame_count(f"data.{key}", frames)
    errors.raise_if_any()

    def resolve_model(model: str) -> str:
        return str(path.parent / model) if model and (path.parent / model).is_dir() else model

    tables = replace(
        tables,
        data=replace(data, captioner=resolve_model(data.captioner), cache=data.cache or tables.output / "cache"),
        adapter=replace(tables.adapter, mllm=resolve_model(tables.adapter.mllm)),
        train=replace(tables.train, sam=resolve_model(tables.train.sam)),
    )
    keys = frozenset(f"{name}.{key}" for name, table in document.items() if isinstance(table, dict) for key in table)
    targets = (
        A14B_TARGETS if wan_config is A14B and not (data.frames or data.max_pixels) else _get_native_size(wan_config)
    )
    return Config(**vars(tables), explicit_keys=keys).with_defaults(data=targets, train={"shift": DEFAULT_SHIFT})


def _get_native_size(wan_config: WanConfig) -> dict[str, Any]:
    return {"frames": wan_config.frame_count, "max_pixels": wan_config.max_pixels, "large_share": 1.0}


def _parse_toml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise ViperError(f"There is no config at {path}. `viper train --template i2v-a14b` prints one to start from.")
    try:
        return tomllib.loads(read_text(path, 1 << 20))
    except tomllib.TOMLDecodeError as error:
        raise ViperError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, and a Windows path single ones."
        ) from None


def _format_validation_error(details: ErrorDetails, path: Path) -> str:
    cause, name = details["type"], ".".join(map(str, details["loc"]))
    types = {key.name: (get_args(key.type) or [key.type])[0] for key in fields(ConfigTables)}
    tables = {name: [key.name for key in fields(table)] for name, table in types.items() if is_dataclass(table)}
    if cause == "missing":
        return f"{path.name} lacks {f'[{name}]' if name in tables else name}. Add it."
    if cause == "dataclass_type":
        return f"{name} must be one table. Write [{name}] on a line of its own, with its keys below."
    if cause != "unexpected_keyword_argument":
        expected = EXPECTED_VALUES.get(cause, details["msg"]).format_map(details.get("ctx", {})).replace("'", "")
        return f"{name} is {details['input']!r:.60}, but must be {expected}."
    *table, key = map(str, details["loc"])
    owner_tables = [f"[{owner}]" for owner, keys in tables.items() if key in keys]
    if owner_tables or key == "output":
        return f"{name} is misplaced. Move it {'under ' + ' or '.join(owner_tables) if owner_tables else 'to the top'}."
    known = tables[table[0]] if table else list(types)
    matches = difflib.get_close_matches(key.lower(), known, 1)
    return f"{name} is not a setting. " + (f"Did you mean {matches[0]}?" if matches else f"Use: {', '.join(known)}.")
