"""FFmpeg's scaler, through a filter graph, because PyAV's wrapper handles color tags differently in each release."""

from fractions import Fraction

import av
import av.filter
import numpy as np

SCALER_FLAGS = "bicubic+accurate_rnd+full_chroma_int+full_chroma_inp"
PLANAR_FORMATS = {"rgb24": "gbrp", "rgb48le": "gbrp16le"}
"""The scaler has SIMD code only for planar RGB. Packing afterwards gives the same bytes in half the time."""
UNTAGGED_MATRICES = (0, 2, 3)
"""The matrix codes that define no YUV matrix: RGB, unspecified and reserved."""


class Scaler:
    """Resizes and converts in one pass. Reuses its filter graph while the input and output formats are unchanged."""

    def __init__(self) -> None:
        self.graph_key: object = None

    def convert(
        self, frame: av.VideoFrame, size: tuple[int, int], pixel_format: str, matrix: str = ""
    ) -> av.VideoFrame:
        """Converts `frame` to `size`, (height, width), and `pixel_format`. `matrix` applies to YUV output."""
        tags = "color_trc=unknown:color_primaries=unknown"  # color.py converts these
        if frame.colorspace in UNTAGGED_MATRICES and not frame.format.is_rgb and not frame.format.has_palette:
            tags += ":colorspace=" + ("bt709" if frame.width >= 1280 or frame.height > 576 else "smpte170m")
        output = f":out_color_matrix={matrix}:out_range=tv" if matrix else ""
        filters = [("setparams", tags), ("scale", f"w={size[1]}:h={size[0]}:flags={SCALER_FLAGS}{output}")]
        filters += [("format", PLANAR_FORMATS.get(pixel_format, pixel_format)), ("format", pixel_format)]
        if frame.interlaced_frame:  # the two fields are captured at different times
            filters.insert(0, ("field", "top"))
        graph_key = frame.width, frame.height, frame.format.name, filters
        if graph_key != self.graph_key:
            self.graph, self.graph_key = av.filter.Graph(), graph_key
            if hasattr(self.graph, "threads"):
                # These releases free a graph only in garbage collection, and a forked process hangs on its threads.
                self.graph.threads = 1
            source = self.graph.add_buffer(
                width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1, 1000)
            )
            filter_nodes = [self.graph.add(name, arguments) for name, arguments in filters]
            self.graph.link_nodes(source, *filter_nodes, self.graph.add("buffersink")).configure()
        self.graph.vpush(frame)
        return self.graph.vpull()

    def resize(self, image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Resizes a uint8 or uint16 RGB `image` to `size`, (height, width)."""
        if image.shape[:2] == size:
            return image
        pixel_format = "rgb24" if image.dtype == np.uint8 else "rgb48le"
        return self.convert(
            av.VideoFrame.from_ndarray(np.ascontiguousarray(image), pixel_format), size, pixel_format
        ).to_ndarray()


def composite_on_black(image: np.ndarray) -> np.ndarray:
    """Converts a uint8 or uint16 RGBA `image` to RGB."""
    rgb, alpha, max_alpha = image[..., :3], image[..., 3:], np.iinfo(image.dtype).max
    if alpha.min() == max_alpha:
        return rgb
    return ((rgb * alpha.astype(np.uint32) + max_alpha // 2) // max_alpha).astype(image.dtype)
