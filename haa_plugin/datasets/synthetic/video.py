"""Synthetic camera footage, with the track file that a perfect tracker would write."""

from collections.abc import Sequence
from pathlib import Path

import av
import cv2
import numpy as np

from haa_plugin.datasets.synthetic import renderer
from haa_plugin.utils.constants import Size

POSE_COUNT = 4
"""The number of renderings per track."""


def write_synthetic_video(
    path: Path,
    identities: Sequence[int],
    *,
    camera: int = 0,
    frame_size: Size = (360, 640),
    frame_rate: int = 10,
    duration_seconds: float = 12,
    noise_amplitude: int = 0,
    bit_rate: int = 500_000,
) -> None:
    """Write an H.264 video in which each identity crosses the frame once, and its tracks in MOTChallenge format.

    Args:
        path: The video file. The track file is next to it, with the extension ``.txt``.
        identities: The seed of each appearance, in order of entry. Track ids count from 1.
        camera: Seeds the background, the illumination and the poses.
        frame_size: The (height, width) of a frame.
        frame_rate: Frames per second.
        duration_seconds: The length of the video. Each track lasts for a third of it.
        noise_amplitude: The maximum of the sensor noise that is added to each frame.
        bit_rate: The target in bits per second.
    """
    rng = np.random.default_rng([camera, 11])
    height, width = frame_size
    box_height = height // 3
    box_width = box_height // 2
    frame_count = round(duration_seconds * frame_rate)
    track_length = frame_count // 3
    start_frames = np.linspace(0, frame_count - track_length, len(identities)).astype(int)
    poses = [_render_poses(identity, camera, (box_height, box_width), rng) for identity in identities]
    background = cv2.resize(rng.integers(90, 150, (18, 32, 3), np.uint8), (width, height))
    noise = rng.integers(noise_amplitude + 1, size=(2 * height, width, 3), dtype=np.uint8)
    rows = []
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        options = {"preset": "veryfast", "g": str(2 * frame_rate)}
        stream = container.add_stream("libx264", rate=frame_rate, options=options)
        stream.cctx.height, stream.cctx.width = frame_size
        stream.cctx.bit_rate = bit_rate
        for frame_index in range(frame_count):
            image = background + noise[rng.integers(height) :][:height]
            for index, start_frame in enumerate(start_frames):
                if 0 <= (progress := (frame_index - start_frame) / track_length) < 1:
                    left = int(progress * (width - box_width))
                    top = height // 9 + index % 2 * (4 * height // 9)
                    image[top : top + box_height, left : left + box_width] = poses[index][int(progress * POSE_COUNT)]
                    rows.append(f"{frame_index + 1},{index + 1},{left},{top},{box_width},{box_height},1,-1,-1,-1\n")
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())
    path.with_suffix(".txt").write_text("".join(rows), encoding="utf-8")


def _render_poses(identity: int, camera: int, size: Size, rng: np.random.Generator) -> list[np.ndarray]:
    appearance = renderer.sample_appearance(np.random.default_rng([identity, 12]), in_black=False)
    return [cv2.resize(renderer.render_image(appearance, camera, rng).image, size[::-1]) for _ in range(POSE_COUNT)]
