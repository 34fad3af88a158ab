"""Writes sample videos, and compares each with its reference and with the baseline: Wan without tokens or LoRA."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor

from ...models import hub
from ...models.devices import release_memory
from ...models.errors import ViperError
from ...models.image import resize_to_cover
from ...models.mllm import MLLM
from ...models.motion import sam
from ...models.motion.comparison import compute_similarity
from ...models.motion.errors import NoMotionError
from ...models.motion.measurement import track_motion
from ...models.motion.motion import Motion
from ...models.progress import Progress
from ...models.video import FileVideoReader, write_video
from ...models.video.frame_conversion import get_original_size
from ...models.video.frame_sampling import resample_indices
from ...models.wan.diffusers.backend import DiffusersBackend
from ...models.wan.diffusers.lora import disable_lora
from ...models.wan.sampler import SamplerSettings, sample_latents
from ..data.loader import BatchItem
from .context import RunContext

log = logging.getLogger("viper")
PANEL_WIDTH_LIMITS, LABEL_HEIGHT = (224, 640), 28


@dataclass
class SampleWriter:
    context: RunContext
    backend: DiffusersBackend
    mllm: MLLM
    progress: Progress

    def __post_init__(self) -> None:
        self.directory, self.motions = self.context.config.output / "samples", dict[Path, Motion | None]()
        self.sam_directory: Path | None = None
        train = self.context.config.train
        try:
            if train.samples and train.sam:
                self.sam_directory = hub.resolve(train.sam, sam.CATALOG, self.progress)
        except ViperError as error:
            log.warning(f"The samples will have no scores. {error}")

    def write_samples(self, name: str, items: Sequence[BatchItem], tokens: Tensor) -> list[dict[str, float]]:
        """Samples a video for each of `items` with its `tokens` [items, queries, dim], as `name`-<index>.mp4.

        Returns each video's similarity scores by the keys `adapter` and `plain`. They are empty if the reference has no
        object to track.
        """
        paths = [self.directory / f"{name}-{index}.mp4" for index in range(len(items))]
        baseline_paths = [self._get_baseline_path(item) for item in items]
        image_latents = [self._encode_first_frame(item) for item in items]
        latents = {}
        with self._load_all_experts() as backend:
            for index, (item, image_latent) in enumerate(zip(items, image_latents, strict=True)):
                latents[paths[index]] = self._sample_latents(backend, item, image_latent, tokens[index, None])
                if not baseline_paths[index].exists():
                    with disable_lora(self.backend.experts):
                        latents[baseline_paths[index]] = self._sample_latents(backend, item, image_latent, None)
        for path, video in latents.items():
            write_video(path, self.context.wan.load_vae().decode(video), self.backend.wan_config.fps)
        release_memory()
        return [self._write_comparison(*arguments) for arguments in zip(items, baseline_paths, paths, strict=True)]

    @contextmanager
    def _load_all_experts(self) -> Iterator[DiffusersBackend]:
        """Yields a backend with every expert. The MLLM is offloaded while an untrained expert is loaded."""
        wan, device = self.context.wan, self.mllm.device
        release_memory()
        if len(self.backend.experts) == len(wan.dits):
            yield self.backend
            return
        self.mllm.to(torch.device("cpu"), self.mllm.dtype)
        release_memory()
        both = DiffusersBackend(wan.wan_config, [*self.backend.experts, wan.load_expert_with_offload(1)], wan.device)
        yield both
        both.experts.clear()
        release_memory()
        self.mllm.to(device, self.mllm.dtype)

    def _encode_first_frame(self, item: BatchItem) -> Tensor:
        context, window = self.context, self.context.cache.windows[item.example.video]
        image = window.read_first_frame(item.example.video)
        size = context.wan.wan_config.compute_video_size(image.shape[0], image.shape[1], context.config.data.max_pixels)
        image = resize_to_cover(image, *size)
        return context.wan.load_vae().encode_image_condition(image, len(window.frame_indices))[None]

    def _sample_latents(
        self, backend: DiffusersBackend, item: BatchItem, image_latent: Tensor, tokens: Tensor | None
    ) -> Tensor:
        cache, config = self.context.cache, self.context.config
        return sample_latents(
            backend,
            image_latent,
            SamplerSettings.from_wan_config(backend.wan_config, config.train.seed),
            frame_count=len(cache.windows[item.example.video].frame_indices),
            text=cache.load_text_embedding(cache.get_prompt(item.example)),
            negative_text=cache.load_text_embedding(backend.wan_config.negative_prompt),
            tokens=tokens,
            noise_range=config.noise_range,
            progress=self.progress,
        )[0]

    def _get_baseline_path(self, item: BatchItem) -> Path:
        """The baseline does not change during training, so its file is named after its inputs and written once."""
        cache, clip = self.context.cache, item.example.video
        prompt = cache.get_prompt(item.example)
        cache_key = cache.content_hashes[clip], cache.windows[clip], prompt, cache.config.max_pixels
        return self.directory / "plain" / f"{hashlib.sha256(repr(cache_key).encode()).hexdigest()[:12]}.mp4"

    def _write_comparison(self, item: BatchItem, baseline: Path, adapted: Path) -> dict[str, float]:
        reference, scores = item.reference.clip, {}
        if self.sam_directory and (motion := self._track_motion(reference)):
            for name, path in (("plain", baseline), ("adapter", adapted)):
                scores[name] = compute_similarity(motion, other) if (other := self._track_motion(path)) else 0.0
        self.motions.pop(adapted, None)
        labels = [
            f"{title} {scores[name]:.2f}" if scores else title
            for name, title in (("plain", "Plain Wan"), ("adapter", "Adapter"))
        ]
        window, fps = self.context.cache.windows.get(reference), self.backend.wan_config.fps
        frame_count = len(self.context.cache.windows[item.example.video].frame_indices)
        clips = [
            FileVideoReader(reference, window.span[0] if window else 0.0),
            FileVideoReader(baseline),
            FileVideoReader(adapted),
        ]
        path = self.directory / "compared" / adapted.name
        write_video(path, render_side_by_side(clips, ["Reference", *labels], fps, frame_count), fps)
        suffix = f" Motion similarity: {', '.join(labels)}." if scores else ""
        log.info(f"{path}: the first frame of {item.example.video}, with the physics of {reference}.{suffix}")
        return scores

    def _track_motion(self, clip: Path) -> Motion | None:
        if self.sam_directory and clip not in self.motions:
            try:
                tracker = sam.load_sam(self.sam_directory, self.context.wan.device)
                self.motions[clip] = track_motion(tracker, FileVideoReader(clip), progress=self.progress)
            except NoMotionError:
                self.motions[clip] = None
        return self.motions[clip]


def render_side_by_side(clips: Sequence[FileVideoReader], labels: Sequence[str], fps: int, frame_count: int) -> Tensor:
    """Returns `frame_count` labelled frames, in panels of the last clip's aspect ratio. A short clip freezes."""
    height, width = clips[-1].metadata.height, clips[-1].metadata.width
    panel_width = round(np.clip(width, *PANEL_WIDTH_LIMITS))
    size = panel_width, round(height * panel_width / width)
    canvases = [Image.new("RGB", (len(clips) * panel_width, size[1] + LABEL_HEIGHT)) for _ in range(frame_count)]
    for column, (clip, label) in enumerate(zip(clips, labels, strict=True)):
        panels = clip.stream_frames(
            lambda times, end: resample_indices(times, end, fps, frame_count),
            get_original_size,
            lambda _, images: [ImageOps.pad(Image.fromarray(image), size) for image in images],
        )
        for index, canvas in enumerate(canvases):
            canvas.paste(panels[min(index, len(panels) - 1)], (column * panel_width, LABEL_HEIGHT))
            ImageDraw.Draw(canvas).text(
                ((column + 0.5) * panel_width, LABEL_HEIGHT / 2), label, anchor="mm", font_size=17
            )
    return torch.from_numpy(np.stack([np.asarray(canvas) for canvas in canvases]))
