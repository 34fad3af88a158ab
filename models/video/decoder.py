"""Decodes a video's packets to frames."""

from collections.abc import Iterator
from itertools import dropwhile
from typing import cast

import av

from .source import MAX_FRAME_PIXELS, VideoFile

THREAD_COUNT = 8
"""Exceeds a small machine's core count, because a skipped frame also occupies a thread. Each thread buffers a frame."""
ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
"""FFmpeg's native decoders drop a WebM's alpha channel."""


class PacketDecoder:
    def __init__(self, video: VideoFile) -> None:
        self.video = video
        self.codec = video.stream.codec_context
        has_alpha = any(key.lower() == "alpha_mode" and value == "1" for key, value in video.stream.metadata.items())
        if has_alpha and self.codec.name in ALPHA_DECODERS:
            self.codec = cast(av.VideoCodecContext, av.CodecContext.create(ALPHA_DECODERS[self.codec.name], "r"))
        if not self.codec.is_open:
            self.codec.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
            self.codec.thread_type = "AUTO"
            self.codec.thread_count = THREAD_COUNT
        self.can_skip = self.codec.name == "h264" or (self.codec.name == "hevc" and self._has_single_temporal_layer())

    def _has_single_temporal_layer(self) -> bool:
        """Reads the HEVC configuration record. A higher temporal layer may reference a non-reference frame."""
        record = self.codec.extradata or b""
        return len(record) > 21 and record[0] == 1 and record[21] >> 3 & 7 == 1

    def decode(self, packet: av.Packet | None, is_requested: bool = True) -> list[av.VideoFrame]:
        """Returns the frames completed by `packet`. None flushes the decoder, after which any keyframe may follow.

        Unless `is_requested`, a non-reference frame may be skipped.
        """
        if packet is not None and packet.has_sidedata("encryption_info"):
            raise self.video.make_error("is encrypted (DRM). Choose a clip that is not protected.")
        if self.can_skip:
            self.codec.skip_frame = "DEFAULT" if is_requested else "NONREF"
        frames = self.codec.decode(packet)
        if packet is None:
            self.codec.flush_buffers()
        if any(frame.is_corrupt for frame in frames):
            raise self.video.make_corruption_error("a frame does not decode cleanly")
        return frames

    def decode_all(self) -> Iterator[av.VideoFrame]:
        """Yields every frame from the next keyframe on."""
        for packet in dropwhile(lambda packet: not packet.is_keyframe, self.video.iterate_packets()):
            yield from self.decode(packet)
        yield from self.decode(None)
