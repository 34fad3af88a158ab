"""The on-disk cache of clip metadata, captions, text embeddings and latents, keyed by a hash of their inputs."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch import Tensor

from ...models import hub
from ...models.devices import release_memory
from ...models.errors import ErrorCollector, ViperError
from ...models.files import write_bytes_atomically
from ...models.openvision2 import CATALOG, load_captioner
from ...models.progress import Progress, iterate_with_progress
from ...models.video.reader import TimeSpan
from ...models.wan.diffusers.loader import WanLoader
from ...models.wan.flow_matching import EncodedTarget
from ..config import Config, DataConfig
from ..processes import ProcessGroup
from .clip_metadata import ClipMetadata
from .dataset import Example
from .windows import TrainingWindow, find_action_shot, get_target_durations

CacheEntry = dict[str, Tensor]


def load_clip_metadata(
    clips: Sequence[Path], config: DataConfig, processes: ProcessGroup, errors: ErrorCollector, progress: Progress
) -> tuple[dict[Path, str], dict[Path, ClipMetadata]]:
    """Returns each clip's content hash, and the metadata of each readable clip. Decodes only uncached clips."""
    content_hashes, clip_metadata, local_errors = [], [], ErrorCollector()
    for clip in iterate_with_progress(processes.shard(clips), "Checking the clips", progress):
        metadata = None
        with local_errors.collect():
            content_hash = compute_file_hash(clip)
            content_hashes.append((clip, content_hash))
            if _is_valid_entry(entry_path := _get_entry_path(config, "survey", content_hash)):
                clip_metadata.append((clip, ClipMetadata.from_tensors(_read_entry(entry_path))))
            else:
                metadata = _check_unchanged(clip, content_hash, ClipMetadata.from_file(clip))
        if metadata:  # outside collect(), so that a full disk is not reported as an error in the clip
            _write_entry(entry_path, metadata.to_tensors())
            clip_metadata.append((clip, metadata))
    errors.extend(processes.gather(local_errors))
    return dict(sorted(processes.gather(content_hashes))), dict(processes.gather(clip_metadata))


def load_action_shots(
    clip_metadata: dict[Path, ClipMetadata],
    content_hashes: dict[Path, str],
    config: Config,
    processes: ProcessGroup,
    progress: Progress,
) -> dict[Path, TimeSpan]:
    """Returns the time span of the shot that holds each clip's action. Decodes only uncached clips."""
    shots, durations = [], get_target_durations(config)
    for clip in iterate_with_progress(processes.shard(sorted(clip_metadata)), "Finding the action", progress):
        if not _is_valid_entry(entry_path := _get_entry_path(config.data, "scene", content_hashes[clip], durations)):
            span = _check_unchanged(clip, content_hashes[clip], find_action_shot(clip, clip_metadata[clip], *durations))
            _write_entry(entry_path, {"span": torch.tensor(span, dtype=torch.float64)})
        shots.append((clip, tuple(_read_entry(entry_path)["span"].tolist())))
    return dict(processes.gather(shots))


class EncodingCache:
    """The captions, text embeddings and latents of the training examples."""

    def __init__(
        self,
        config: DataConfig,
        wan: WanLoader,
        processes: ProcessGroup,
        content_hashes: dict[Path, str],
        windows: dict[Path, TrainingWindow],
        progress: Progress,
    ):
        self.config, self.wan, self.processes, self.progress = config, wan, processes, progress
        self.content_hashes, self.windows = content_hashes, windows
        self.captioner = config.captioner or next(iter(CATALOG.known_repos))
        self.vae_fingerprint = wan.vae and wan.vae.reader.compute_fingerprint()
        self.text_encoder_fingerprint = wan.text_encoder and wan.text_encoder.reader.compute_fingerprint()

    def fill_missing(self, examples: Sequence[Example]) -> None:
        """Writes the missing entries. A model is loaded only if needed, and is released before the next."""
        uncaptioned = {self._get_caption_path(example): example.video for example in examples if not example.prompt}
        self._fill_entries("Captioning", uncaptioned, self._load_caption_builder)
        prompts = [self.wan.wan_config.negative_prompt, *map(self.get_prompt, examples)]
        self._fill_entries(
            "Encoding the prompts",
            {self._get_text_path(prompt): prompt for prompt in prompts},
            self._load_embedding_builder,
        )
        clips = {self._get_latent_path(example): example.video for example in examples}
        self._fill_entries("Encoding the clips", clips, self._load_latent_builder)

    def has_latents(self) -> bool:
        assert self.config.cache
        return any(self.config.cache.glob("latents-*"))

    def is_encoded(self, example: Example) -> bool:
        return _is_valid_entry(self._get_latent_path(example))

    def get_prompt(self, example: Example) -> str:
        return example.prompt or _read_entry(self._get_caption_path(example))["caption"].numpy().tobytes().decode()

    def load_text_embedding(self, prompt: str) -> Tensor:
        return _read_entry(self._get_text_path(prompt))["text"].float()

    def load_target(self, example: Example) -> EncodedTarget:
        entry = _read_entry(self._get_latent_path(example))
        return EncodedTarget(entry["latents"], entry["start"], self.load_text_embedding(self.get_prompt(example)))

    def get_target_key(self, example: Example) -> str:
        """Returns a key that changes whenever the example's latents or text embedding do."""
        return self._get_latent_path(example).stem + self._get_text_path(self.get_prompt(example)).stem

    def _fill_entries[T](
        self, stage: str, sources: dict[Path, T], load_builder: Callable[[], Callable[[T], CacheEntry]]
    ) -> None:
        build_entry = None
        # The second pass finds nothing missing, unless the machines do not share the cache directory.
        for entry_paths in (self.processes.shard(list(sources)), list(sources)):
            missing = [entry_path for entry_path in entry_paths if not _is_valid_entry(entry_path)]
            for entry_path in iterate_with_progress(missing, stage, self.progress):
                build_entry = build_entry or load_builder()
                _write_entry(entry_path, build_entry(sources[entry_path]))
            self.processes.gather([])
        if build_entry:
            del build_entry
            release_memory()

    def _load_caption_builder(self) -> Callable[[Path], CacheEntry]:
        captioner = load_captioner(hub.resolve(self.captioner, CATALOG, self.progress), self.wan.device)

        def build_entry(clip: Path) -> CacheEntry:
            image = self.windows[clip].read_first_frame(clip)
            (caption,) = captioner.caption([_check_unchanged(clip, self.content_hashes[clip], image)])
            return {"caption": torch.tensor(list(caption.encode()), dtype=torch.uint8)}

        return build_entry

    def _load_embedding_builder(self) -> Callable[[str], CacheEntry]:
        encode = self.wan.load_text_encoder()
        return lambda prompt: {"text": encode(prompt)}

    def _load_latent_builder(self) -> Callable[[Path], CacheEntry]:
        vae = self.wan.load_vae()

        def build_entry(clip: Path) -> CacheEntry:
            frames = _check_unchanged(clip, self.content_hashes[clip], self.windows[clip].read_frames(clip))
            return {"latents": vae.encode(frames), "start": vae.encode_image_condition(frames[0], len(frames))}

        return build_entry

    def _get_caption_path(self, example: Example) -> Path:
        nonzero_start = filter(None, self.windows[example.video].frame_indices[:1])
        return _get_entry_path(
            self.config,
            "caption",
            self.content_hashes[example.video],
            hub.get_model_name(self.captioner),
            *nonzero_start,
        )

    def _get_text_path(self, prompt: str) -> Path:
        return _get_entry_path(self.config, "text", prompt, self.text_encoder_fingerprint, self.wan.dtype)

    def _get_latent_path(self, example: Example) -> Path:
        shape_key = (self.wan.wan_config.name, *self.windows[example.video].cache_key)
        return _get_entry_path(
            self.config, "latents", self.content_hashes[example.video], self.vae_fingerprint, *shape_key
        )


def _get_entry_path(config: DataConfig, prefix: str, *sources: object) -> Path:
    assert config.cache
    return config.cache / f"{prefix}-{hashlib.sha256(repr(sources).encode()).hexdigest()[:32]}.safetensors"


def compute_file_hash(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _check_unchanged[T](clip: Path, content_hash: str, value: T) -> T:
    """Returns `value`, just read from `clip`. Raises if the file no longer has `content_hash`, the cache key."""
    if compute_file_hash(clip) != content_hash:
        raise ViperError(f"{clip} changed while the run was starting. Run the command again.")
    return value


def _is_valid_entry(entry_path: Path) -> bool:
    try:
        with safe_open(entry_path, "pt"):
            return True
    except (OSError, SafetensorError):
        return False


def _read_entry(entry_path: Path) -> CacheEntry:
    return load(entry_path.read_bytes())


def _write_entry(entry_path: Path, entry: CacheEntry) -> None:
    write_bytes_atomically(entry_path, save({name: tensor.contiguous() for name, tensor in entry.items()}))
