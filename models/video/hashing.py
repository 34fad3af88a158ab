"""Identifies a clip by its content."""

import hashlib
import io

from .joined import JoinedVideoReader
from .reader import FileVideoReader, TensorVideoReader, VideoReader
from .source import open_source

CHUNK_BYTES, MAX_CHUNK_COUNT = 1 << 16, 64


def compute_video_hash(reader: VideoReader) -> str:
    """Hashes samples of the content and the trim, without decoding. A file has the same hash on any machine."""
    if isinstance(reader, TensorVideoReader):
        samples = reader.images[:, ::16, ::16].float().cpu().numpy().tobytes()
        return hashlib.sha256(samples + f"{reader.fps:g}".encode()).hexdigest()
    if isinstance(reader, JoinedVideoReader):
        return hashlib.sha256(" ".join(map(compute_video_hash, reader.segments)).encode()).hexdigest()
    assert isinstance(reader, FileVideoReader)
    with open_source(reader.source) as clip:
        size = clip.file.seek(0, io.SEEK_END)
        digest = hashlib.sha256(f"{size} {reader.start:g} {reader.duration:g} {reader.crop}".encode())
        for position in range(0, size, max(CHUNK_BYTES, size // MAX_CHUNK_COUNT)):
            clip.file.seek(position)
            digest.update(clip.file.read(CHUNK_BYTES))
        clip.file.seek(0)
    return digest.hexdigest()
