"""Adapts every implementation of ComfyUI's VIDEO type to a `VideoReader`.

A joined video's segments have no accessor, so they are read from the internal `VideoFromList.videos`.
"""

from comfy_api.latest import Input, InputImpl

from ...models.video import FileVideoReader, JoinedVideoReader, TensorVideoReader, VideoReader, color, probe

HDR_TRANSFERS = {"HDR": color.HLG, "HDR PQ": color.PQ}


def create_video_reader(video: Input.Video) -> VideoReader:
    # A subclass of the joined video that overrides `get_components` may change the frames of its segments.
    is_joined = type(video).get_components is InputImpl.VideoFromList.get_components
    videos = video.videos if is_joined else [video]
    if all(map(_is_file_backed, videos)):
        segments = [_create_file_reader(segment) for segment in videos]
        return segments[0] if len(segments) == 1 else JoinedVideoReader(segments)
    components = video.get_components()
    transfer = HDR_TRANSFERS.get(video.get_color_space(), 0)
    return TensorVideoReader(components.images, float(components.frame_rate), transfer)


def _is_file_backed(video: Input.Video) -> bool:
    """Whether the class that defines `get_components`, or a subclass of it, also defines the stream source and trim.

    The base class's stream source re-encodes the frames, and a subclass that changes the frames invalidates its file.
    """

    def find_mro_index(method: str) -> float:
        return next((i for i, owner in enumerate(type(video).__mro__) if method in vars(owner)), float("inf"))

    source_index = max(find_mro_index("get_stream_source"), find_mro_index("get_active_trim_window"))
    return source_index <= find_mro_index("get_components") < float("inf")


def _create_file_reader(video: Input.Video) -> FileVideoReader:
    source = video.get_stream_source()
    try:
        (start, duration), crop = video.get_active_trim_window(), video.get_active_crop_rect()
    except Exception:
        probe(source)  # a crop or a negative start opens the file, and this raises an error that names the cause
        raise
    return FileVideoReader(source, start, duration, crop, stream_clock=True)
