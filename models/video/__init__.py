"""Video decoding to display-oriented sRGB frames, and video encoding."""

from .api import VideoInfo, first_frame, probe, resample_clip, sample_clip, sample_frames
from .joined import JoinedVideoReader
from .reader import FileVideoReader, TensorVideoReader, VideoReader
from .source import VIDEO_SUFFIXES
from .writer import write_video

__all__ = [
    "VIDEO_SUFFIXES",
    "FileVideoReader",
    "JoinedVideoReader",
    "TensorVideoReader",
    "VideoInfo",
    "VideoReader",
    "first_frame",
    "probe",
    "resample_clip",
    "sample_clip",
    "sample_frames",
    "write_video",
]
