"""Random access to the frames of a video file or of a directory of images."""

from __future__ import annotations

import configparser
import math
import os
import re
import zlib
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from haa_plugin.errors import ErrorCollector, HAAError
from haa_plugin.io.discovery import find_images
from haa_plugin.io.image import MAX_PIXELS, read_image
from haa_plugin.utils.constants import Size

if TYPE_CHECKING:
    import av

VIDEO_EXTENSIONS = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".flv", ".wmv", ".h264"}
)
CONTAINER_FORMATS = "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,ogg,mxf,nut,dhav,ivf,yuv4mpegpipe,h264,hevc,m4v"
"""FFmpeg's other demuxers are disabled: playlists such as HLS and concat open further files and URLs."""
CHECKSUM_BYTE_COUNT = 2**20

_ONE_PACKET_PER_FRAME_CODECS = frozenset(
    {"h264", "hevc", "av1", "vp9", "mpeg4", "mpeg2video", "mjpeg", "prores", "ffv1", "rawvideo"}
)
_RAW_FORMATS = ("h264", "hevc", "m4v")
_PROGRESSIVE_FIELD_ORDERS = (0, 1)  # AV_FIELD_UNKNOWN and AV_FIELD_PROGRESSIVE
_NOT_DISPLAYED = -1


def compute_video_checksum(path: str) -> int:
    """Return the CRC-32 of the size, start and end of a file, which distinguishes a copy from another video."""
    try:
        with open(path, "rb") as file:
            checksum = zlib.crc32(file.read(CHECKSUM_BYTE_COUNT))
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - CHECKSUM_BYTE_COUNT))
            return zlib.crc32(file.read() + str(size).encode(), checksum)
    except OSError as error:
        raise HAAError(f"{path}: cannot read ({error.strerror})") from error


def _demux_packets(stream: av.VideoStream) -> Iterator[av.Packet]:
    return cast("av.container.InputContainer", stream.container).demux(stream)


class VideoFile:
    """The first video stream of a file. Frames are indexed from 0 in display order, as a tracker's reader counts them.

    The constructor reads all packets without decoding them, because neither a header's frame count nor its frame
    rate is exact.

    Args:
        path: An absolute path.

    Attributes:
        frame_count: The number of frames.
        offsets: (frame_count,) seconds since the first frame, or ``None`` if the stream has no timestamps.

    Raises:
        HAAError: If the file is unreadable or contains no video.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        with self._open_stream() as stream:
            format_name = stream.container.format.name
            context = stream.cctx
            has_unknown_order = context.has_b_frames and format_name in ("avi", *_RAW_FORMATS)
            self._can_skip_packets = (
                context.codec.canonical_name in _ONE_PACKET_PER_FRAME_CODECS
                and context.field_order in _PROGRESSIVE_FIELD_ORDERS
                and not has_unknown_order
            )
            if self._can_skip_packets:
                timestamps = self._index_packets(stream)
            else:
                frames = self._decode_packets(stream, _demux_packets(stream))
                timestamps = np.sort(
                    np.fromiter((math.nan if item.pts is None else item.pts for item in frames), float)
                )
            seconds = timestamps * float(stream.time_base or math.nan)
        if not len(seconds):
            raise HAAError(f"{path}: contains no decodable frame")
        self.frame_count = len(seconds)
        has_timestamps = format_name not in _RAW_FORMATS and (np.diff(seconds, prepend=seconds[0]) >= 0).all()
        self.offsets = seconds - seconds[0] if has_timestamps else None

    @contextmanager
    def _open_stream(self) -> Iterator[av.VideoStream]:
        import av  # slow to import, and not needed for images

        options = {"format_whitelist": CONTAINER_FORMATS, "protocol_whitelist": "file"}
        try:
            with av.open(f"file:{self.path}", container_options=options) as container:
                stream = container.streams.best("video")
                if not isinstance(stream, av.VideoStream) or stream.cctx is None:
                    raise HAAError(f"{self.path}: contains no video stream in a supported codec")
                if stream.cctx.width * stream.cctx.height > MAX_PIXELS:
                    raise HAAError(f"{self.path}: frames exceed the limit of {MAX_PIXELS // 10**6} million pixels")
                stream.cctx.thread_type = "AUTO"
                yield stream
        except av.FFmpegError as error:
            raise HAAError(f"{self.path}: not a readable video in a supported format ({error.strerror})") from error

    def _index_packets(self, stream: av.VideoStream) -> np.ndarray:
        """Map packets to frames, and return the timestamp of each frame."""
        values = array("d")
        for packet in _demux_packets(stream):
            if packet.size:
                values.extend((math.nan if packet.pts is None else packet.pts, packet.is_keyframe, packet.is_discard))
        timestamps, keyframe_flags, discard_flags = np.frombuffer(values).reshape(-1, 3).T
        self._keyframe_packets = np.flatnonzero(keyframe_flags)
        group_indices = keyframe_flags.cumsum()
        # A decoder drops what an edit list excludes, and what refers to frames before the first keyframe.
        is_displayed = (discard_flags == 0) & (group_indices > 0)
        if len(self._keyframe_packets):
            is_displayed &= (group_indices > 1) | ~(timestamps < timestamps[self._keyframe_packets[0]])
        display_order = np.lexsort((timestamps, group_indices))
        self._packet_by_frame = display_order[is_displayed[display_order]]
        self._frame_by_packet = np.full(len(timestamps), _NOT_DISPLAYED)
        self._frame_by_packet[self._packet_by_frame] = np.arange(len(self._packet_by_frame))
        return timestamps[self._packet_by_frame]

    @cached_property
    def frame_size(self) -> Size:
        """The (height, width) of the first frame, after rotation."""
        [(_, image)] = self.read_frames([0])
        return image.shape[0], image.shape[1]

    def get_frame_path(self, frame_index: int) -> str:
        """Return the file that contains a frame."""
        return self.path

    def read_frames(self, frame_indices: Iterable[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Decode some frames, skipping the packets that they do not depend on.

        Args:
            frame_indices: Indices in ``range(frame_count)``.

        Yields:
            Each distinct index in ascending order, and its upright (H, W, 3) uint8 RGB frame.

        Raises:
            HAAError: After the other frames, if one is missing or cannot be decoded.
        """
        pending_indices = set(frame_indices)
        if pending_indices and max(pending_indices) < self.frame_count:
            with self._open_stream() as stream:
                for frame_index, frame in self._decode_frames(stream, frozenset(pending_indices)):
                    if frame_index in pending_indices:
                        pending_indices.remove(frame_index)
                        image = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                        yield frame_index, image
                        if not pending_indices:
                            return
        if pending_indices:
            raise HAAError(f"{self.path}: corrupt or truncated at frame {min(pending_indices)}, counted from 0")

    def _decode_frames(self, stream: av.VideoStream, indices: frozenset[int]) -> Iterator[tuple[int, av.VideoFrame]]:
        if not self._can_skip_packets:
            yield from enumerate(self._decode_packets(stream, _demux_packets(stream)))
            return
        for frame in self._decode_packets(stream, self._select_packets(stream, indices)):
            yield _NOT_DISPLAYED if frame.pts is None else frame.pts, frame

    def _select_packets(self, stream: av.VideoStream, frame_indices: frozenset[int]) -> Iterator[av.Packet | None]:
        """Yield the runs of packets that the frames depend on, with ``None`` after each. ``pts`` is the frame index."""
        is_needed = np.zeros(len(self._frame_by_packet) + 1, bool)
        for frame_index in frame_indices:
            last_packet = self._packet_by_frame[frame_index]
            group_index = self._keyframe_packets.searchsorted(last_packet, "right") - 1
            if self._frame_by_packet[self._keyframe_packets[group_index]] > frame_index:
                group_index = max(0, group_index - 1)  # a leading frame of an open GOP refers to the previous GOP
            is_needed[self._keyframe_packets[group_index] : last_packet + 1] = True
        context = stream.cctx
        packets = (packet for packet in _demux_packets(stream) if packet.size)
        for packet_index, packet in zip(range(len(self._frame_by_packet)), packets, strict=False):
            if is_needed[packet_index]:
                packet.pts = int(self._frame_by_packet[packet_index])
                packet.dts = None
                if context.name == "h264":  # in HEVC, a "non-reference" frame can be a reference of a higher layer
                    context.skip_frame = "DEFAULT" if packet.pts in frame_indices else "NONREF"
                yield packet
                if not is_needed[packet_index + 1]:
                    yield None

    @staticmethod
    def _decode_packets(stream: av.VideoStream, packets: Iterable[av.Packet | None]) -> Iterator[av.VideoFrame]:
        """Decode ``packets``, where ``None`` drains and resets the decoder. An invalid packet yields no frame."""
        import av

        for packet in packets:
            try:
                yield from stream.cctx.decode(packet)
            except av.InvalidDataError:
                continue
            finally:
                if packet is None:
                    stream.cctx.flush_buffers()


class FrameDirectory:
    """The images of one directory as a video, ordered by the numbers in their names.

    Args:
        path: An absolute path. MOTChallenge's ``seqinfo.ini``, next to the images' directory, gives the frame rate.

    Attributes:
        frame_count: The number of frames.
        offsets: (frame_count,) seconds since the first frame, or ``None`` without a frame rate.

    Raises:
        HAAError: If the images are in no or in several directories.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        paths = find_images([path])
        if len(directories := sorted({str(image_path.parent) for image_path in paths})) > 1:
            raise HAAError(f"{path}: frames must be in one directory, got {directories[0]} and {directories[1]}")
        self._paths = sorted(map(str, paths), key=_split_numbers)
        self.frame_count = len(paths)
        frame_rate = _read_frame_rate(paths[0].parent.parent / "seqinfo.ini")
        self.offsets = np.arange(self.frame_count) / frame_rate if frame_rate else None
        self._validate_numbering()

    def _validate_numbering(self) -> None:
        """Reject a gap in otherwise consecutive numbers, which would shift all later frames."""
        matches = [re.search(r"(\d{1,18})\D*$", Path(path).stem) for path in self._paths]
        steps = np.diff([int(match[1]) for match in matches if match])
        if all(matches) and len(steps) and np.median(steps) == 1 and (steps > 1).any():
            raise HAAError(f"{self._paths[int((steps > 1).argmax())]}: the frame after it is missing")

    @cached_property
    def frame_size(self) -> Size:
        """The (height, width) of the first frame."""
        height, width, _ = read_image(self._paths[0]).shape
        return height, width

    def get_frame_path(self, frame_index: int) -> str:
        """Return the file that contains a frame."""
        return self._paths[frame_index]

    def read_frames(self, frame_indices: Iterable[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Decode some frames, as :meth:`VideoFile.read_frames` does."""
        with ErrorCollector() as errors:
            for frame_index in sorted(set(frame_indices)):
                with errors.collect():
                    yield frame_index, read_image(self._paths[frame_index])


def _split_numbers(path: str) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", os.path.basename(path)))]


def _read_frame_rate(path: Path) -> float | None:
    parser = configparser.ConfigParser()
    try:
        parser.read(path, encoding="utf-8-sig")
        frame_rate = parser.getfloat("Sequence", "frameRate", fallback=None)
    except (configparser.Error, ValueError) as error:
        raise HAAError(f"{path}: cannot read frameRate from this file") from error
    if frame_rate is not None and not 0 < frame_rate < math.inf:
        raise HAAError(f"{path}: frameRate must be positive, got {frame_rate}")
    return frame_rate


def open_video(path: str) -> VideoFile | FrameDirectory:
    """Open the video file or the directory of frames at the absolute ``path``."""
    if not os.path.exists(path):
        raise HAAError(f"{path}: no such file or directory")
    return FrameDirectory(path) if os.path.isdir(path) else VideoFile(path)
