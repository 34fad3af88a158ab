"""Indexes a video's frames and decodes selected ones, with as little decoding as the file allows."""

import math
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, dropwhile, islice
from typing import Protocol

import av
import numpy as np

from .decoder import PacketDecoder
from .source import VideoFile

MAX_REORDER_DISTANCE = 32
"""An upper bound, in packets, on the distance between a frame's decode order and its presentation order."""


class UnreliablePacketsError(Exception):
    """The packets do not map one-to-one to frames, so the video must be indexed by decoding."""


class FrameIndex[Frame](Protocol):
    window: "TrimWindow"
    times: np.ndarray
    """The presentation time of each frame in `window`, in seconds, ascending."""
    end: float
    """The time at which the last frame ends, in seconds."""

    def decode_frames(self, indices: list[int]) -> Iterator[Frame]:
        """Yields the frames at `indices`, which are ascending indices into `times`."""


@dataclass(frozen=True)
class TrimWindow:
    """A span in seconds, rounded to `time_base` ticks as ComfyUI's Trim Video rounds it."""

    time_base: float
    start: float
    duration: float
    stream_clock: bool
    """Whether `start` counts from timestamp 0, as in Trim Video, instead of from `first_pts`."""
    first_pts: int = 0
    """The presentation timestamp of the video's first displayed frame."""

    @property
    def is_trimmed(self) -> bool:
        return bool(self.start or self.duration)

    @property
    def start_pts(self) -> float:
        return self._convert_to_pts(self.start) if self.is_trimmed else -math.inf

    @property
    def end_pts(self) -> float:
        return self._convert_to_pts(self.start + self.duration) if self.duration else math.inf

    def _convert_to_pts(self, seconds: float) -> int:
        return int(seconds / self.time_base) + (0 if self.stream_clock else self.first_pts)

    def contains(self, pts: np.ndarray) -> np.ndarray:
        return (pts >= self.start_pts) & (pts < self.end_pts)

    def compute_times(self, pts: np.ndarray, last_duration: int) -> tuple[np.ndarray, float]:
        """Returns `FrameIndex.times` and `FrameIndex.end` for `pts`. `last_duration` is in ticks, or 0 if unknown."""
        if not len(pts):
            return pts * self.time_base, 0.0
        last_interval = pts[-1] - pts[-2] if len(pts) > 1 else 0
        return pts * self.time_base, float(pts[-1] + (last_duration or last_interval)) * self.time_base


class PacketFrameIndex:
    """Indexes by packet timestamps, and decodes only from the keyframe before each selected frame."""

    def __init__(self, video: VideoFile, window: TrimWindow, check_cancelled: Callable[[], None]) -> None:
        if video.format in ("avi", "asf", "mpeg") and video.stream.codec_context.has_b_frames:
            raise UnreliablePacketsError  # FFmpeg guesses the pts of reordered frames in these formats
        self.video, self.check_cancelled = video, check_cancelled
        self.window = window = replace(window, first_pts=self._find_first_pts()) if window.is_trimmed else window
        self.pts, keyframes, discarded, last_duration = self._scan_packets(window)
        # GIF and APNG frames are composited onto earlier frames, even if they are flagged as keyframes.
        self.keyframes = keyframes[:1] if video.format in ("gif", "apng") else keyframes
        if not len(self.keyframes) or (np.diff(self.pts[self.keyframes]) <= 0).any():
            raise UnreliablePacketsError
        is_displayed = window.contains(self.pts) & (self.pts >= self.pts[self.keyframes[0]])
        is_displayed[discarded] = is_displayed[: self.keyframes[0]] = False
        self.decode_indices = np.flatnonzero(is_displayed)[np.argsort(self.pts[is_displayed])]
        if (np.diff(self.pts[self.decode_indices]) == 0).any():
            raise UnreliablePacketsError
        self.times, self.end = window.compute_times(self.pts[self.decode_indices], last_duration)

    def _find_first_pts(self) -> int:
        """Returns the first displayed frame's pts. The stream's `start_time` may belong to undecodable frames."""
        packets = dropwhile(lambda packet: not packet.is_keyframe, self.video.iterate_packets())
        keyframe = next(packets, None)
        if keyframe is None or keyframe.pts is None:
            raise UnreliablePacketsError
        times = (packet.pts for packet in chain([keyframe], packets) if not packet.is_discard)
        displayed_pts = (packet_pts for packet_pts in times if packet_pts is not None and packet_pts >= keyframe.pts)
        first_pts = min(islice(displayed_pts, MAX_REORDER_DISTANCE), default=keyframe.pts)
        self.video.rewind()
        return first_pts

    def _scan_packets(self, window: TrimWindow) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        """Returns each packet's pts, the indices of keyframes and of discarded frames, and the last duration.

        An edit list marks frames as discarded.
        """
        pts, keyframes, discarded = array("q"), array("q"), array("q")
        max_pts, last_duration, packets_past_end, end_pts = -math.inf, 0, 0, window.end_pts
        for decode_index, packet in enumerate(self._iterate_packets_from(window.start_pts)):
            packet_pts = packet.pts
            if packet_pts is None:
                raise UnreliablePacketsError
            pts.append(packet_pts)
            if packet.is_keyframe:
                keyframes.append(decode_index)
            if packet.is_discard:
                discarded.append(decode_index)
            elif max_pts < packet_pts < end_pts:
                max_pts, last_duration = packet_pts, packet.duration or 0
            packets_past_end = packets_past_end + 1 if packet_pts >= end_pts else 0
            if packets_past_end > MAX_REORDER_DISTANCE:
                break
            if decode_index % 64 == 0:
                self.check_cancelled()
        return np.asarray(pts), np.asarray(keyframes), np.asarray(discarded), last_duration

    def _iterate_packets_from(self, pts: float) -> Iterator[av.Packet]:
        """Returns the packets from a keyframe at or before `pts`, or else from the start of the file."""
        if pts > 0 and self.video.seek(int(pts)):
            packets = self.video.iterate_packets()
            first_packet = next(packets, None)
            if (
                first_packet is not None
                and first_packet.is_keyframe
                and first_packet.pts is not None
                and first_packet.pts <= pts
            ):
                return chain([first_packet], packets)
            self.video.rewind()
        return self.video.iterate_packets()

    def _compute_decode_ranges(self, decode_indices: np.ndarray) -> list[list[int]]:
        """Returns the first and last packet index of each range that must be decoded."""
        # Searching by pts gives the leading frames of an open GOP the earlier keyframe that they need.
        starts = self.keyframes[np.searchsorted(self.pts[self.keyframes], self.pts[decode_indices], "right") - 1]
        ranges: list[list[int]] = []
        for start, decode_index in zip(starts.tolist(), decode_indices.tolist(), strict=True):
            if ranges and start <= ranges[-1][1] + 1:
                ranges[-1][1] = max(ranges[-1][1], decode_index)
            else:
                ranges.append([start, decode_index])
        return ranges

    def _iterate_required_packets(self, decode_indices: np.ndarray) -> Iterator[av.Packet | None]:
        """Yields each range's packets, then None to flush: the next seek would discard buffered frames."""
        packets: Iterator[av.Packet] | None = None
        for start, stop in self._compute_decode_ranges(decode_indices):
            keyframe_pts = int(self.pts[start])
            if self.video.seek(keyframe_pts):
                packets = self.video.iterate_packets()
                first_packet = next(packets, None)
                seek_succeeded = (
                    first_packet is not None and first_packet.pts is not None and first_packet.pts <= keyframe_pts
                )
                packets = chain([first_packet], packets) if first_packet is not None and seek_succeeded else None
            if packets is None:
                self.video.rewind()
                packets = self.video.iterate_packets()
            decode_index = start
            for packet in packets:
                if packet.pts == self.pts[decode_index] and (decode_index > start or packet.is_keyframe):
                    yield packet
                    decode_index += 1
                    if decode_index > stop:
                        break
                elif decode_index > start:
                    raise UnreliablePacketsError
                else:
                    self.check_cancelled()
            yield None

    def decode_frames(self, indices: list[int]) -> Iterator[av.VideoFrame]:
        decode_indices = self.decode_indices[indices]
        pending = self.pts[decode_indices].tolist()[::-1]
        requested_pts = set(pending)
        decoder = PacketDecoder(self.video)
        for packet in self._iterate_required_packets(decode_indices):
            self.check_cancelled()
            for frame in decoder.decode(packet, is_requested=packet is None or packet.pts in requested_pts):
                if pending and frame.pts == pending[-1]:
                    pending.pop()
                    yield frame
        if pending:
            raise UnreliablePacketsError


class DecodedFrameIndex:
    """Decodes the video once to index its frames, and again to deliver the selected ones."""

    def __init__(self, video: VideoFile, window: TrimWindow, check_cancelled: Callable[[], None]) -> None:
        self.video, self.check_cancelled = video, check_cancelled
        default_duration = max(1, round(1 / float(video.stream.guessed_rate or 25) / window.time_base))
        timestamps, duration = array("q"), 0
        for frame in self._decode_all():
            timestamps.append(
                frame.pts if frame.pts is not None else timestamps[-1] + default_duration if timestamps else 0
            )
            duration = frame.duration
        pts = np.asarray(timestamps)
        # The decoder outputs presentation order, but timestamps may be permuted, or restart in concatenated files.
        if len(pts) and len(np.unique(pts)) == len(pts) and np.abs(pts.argsort() - np.arange(len(pts))).max() < 16:
            pts = np.sort(pts)
        gaps = np.diff(pts)
        pts[1:] = pts[:1] + np.where(gaps > 0, gaps, default_duration).cumsum()
        self.window = window = replace(window, first_pts=int(pts[0])) if len(pts) else window
        self.decode_indices = np.flatnonzero(window.contains(pts))
        self.times, self.end = window.compute_times(pts[self.decode_indices], duration)

    def _decode_all(self) -> Iterator[av.VideoFrame]:
        self.video.rewind()
        for frame in PacketDecoder(self.video).decode_all():
            self.check_cancelled()
            yield frame

    def decode_frames(self, indices: list[int]) -> Iterator[av.VideoFrame]:
        pending = self.decode_indices[indices].tolist()[::-1]
        for decode_index, frame in enumerate(self._decode_all()):
            if decode_index == pending[-1]:
                yield frame
                pending.pop()
                if not pending:
                    return
        raise self.video.make_corruption_error("it changed while it was read")
