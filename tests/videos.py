"""Tiny videos whose frames can be told apart by their pixels."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

FRAME_SIZE = (96, 128)


def render_frame(index):
    """Return a smooth image that differs from that of every other index."""
    blocks = np.random.default_rng(index).integers(40, 216, size=(3, 4, 3), dtype=np.uint8)
    background = blocks.repeat(32, axis=0).repeat(32, axis=1) // 4
    return background + np.linspace(0, 190, FRAME_SIZE[1], dtype=np.uint8)[:, None]


def write_video(path, frame_count=40, codec="libx264", options=None, milliseconds=None, rotation=0, first_index=0):
    """Encode `render_frame` of each index, at 10 frames per second or at the given timestamps."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=10, options={"g": "12"} | (options or {}))
        stream.cctx.height, stream.cctx.width = FRAME_SIZE
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if milliseconds is not None:
            stream.cctx.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for index in range(frame_count):
            frame = av.VideoFrame.from_ndarray(render_frame(first_index + index), format="rgb24")
            frame.pts = index if milliseconds is None else milliseconds[index]
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return str(Path(path).absolute())


def decode_all_frames(path):
    """Decode sequentially, as a tracker does."""
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def write_tracks(path, spans=((1, 1, 40), (2, 11, 30))):
    """Write MOTChallenge rows for (track, first frame, last frame). Track n has the box (40n - 36, 8, 40n - 4, 88)."""
    rows = [(frame, track) for track, first, last in spans for frame in range(first, last + 1)]
    Path(path).write_text("".join(f"{frame},{track},{40 * track - 36},8,32,80,1,-1,-1,-1\n" for frame, track in rows))
    return path
