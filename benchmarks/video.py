"""CPU time of indexing synthetic 1080p H.264 video, and of decoding it alone: ``video.py [MINUTES]``."""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import av
import numpy as np

import haa_plugin
from haa_plugin.datasets.synthetic.video import write_synthetic_video

FRAME_RATE = 30
SEGMENT_SECONDS = 30
TRACKS_PER_SEGMENT = 5
"""100 tracks in ten minutes."""


def write_repeated_video(directory: Path, segment_count: int) -> Path:
    """Encode one segment, and repeat its packets and its tracks, which is much faster than encoding all of it."""
    segment_path = directory / "segment.mp4"
    write_synthetic_video(
        segment_path,
        range(TRACKS_PER_SEGMENT),
        frame_size=(1080, 1920),
        frame_rate=FRAME_RATE,
        duration_seconds=SEGMENT_SECONDS,
        noise_amplitude=12,
        bit_rate=4_000_000,
    )
    path = directory / "video.mp4"
    with av.open(str(segment_path)) as reader, av.open(str(path), "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        for index in range(segment_count):
            reader.seek(0)
            for packet in reader.demux():
                if packet.size:
                    offset = round(index * SEGMENT_SECONDS / float(packet.time_base))
                    packet.pts += offset
                    packet.dts += offset
                    packet.stream = stream
                    writer.mux(packet)
    rows = np.loadtxt(segment_path.with_suffix(".txt"), int, delimiter=",")
    step = np.pad([SEGMENT_SECONDS * FRAME_RATE, TRACKS_PER_SEGMENT], (0, rows.shape[1] - 2))
    np.savetxt(path.with_suffix(".txt"), np.vstack([rows + index * step for index in range(segment_count)]), "%d", ",")
    return path


def count_decoded_frames(path: Path) -> int:
    """Decode all frames, without converting them to RGB."""
    with av.open(str(path)) as container:
        container.streams.video[0].cctx.thread_type = "AUTO"
        return sum(1 for _ in container.decode(video=0))


def measure_cpu_seconds(label: str, function: Callable[[], object]) -> float:
    """Print and return the CPU time of one call, over all threads."""
    start_time = time.process_time()
    result = function()
    seconds = time.process_time() - start_time
    print(f"{label}: {seconds:.1f} CPU-seconds ({result})", flush=True)
    return seconds


def main() -> None:
    segment_count = round(60 * float(sys.argv[1] if sys.argv[1:] else 10) / SEGMENT_SECONDS)
    with tempfile.TemporaryDirectory() as directory:
        path = write_repeated_video(Path(directory), segment_count)
        bit_rate = 8 * path.stat().st_size / (segment_count * SEGMENT_SECONDS)
        print(f"{segment_count * TRACKS_PER_SEGMENT} tracks, {bit_rate / 1e6:.1f} Mbit/s", flush=True)
        with haa_plugin.Gallery(Path(directory, "gallery.db"), haa_plugin.Extractor()) as gallery:
            add_video = partial(gallery.add_video, path, path.with_suffix(".txt"), start_time="2027-01-31T09:30")
            index_seconds = measure_cpu_seconds(f"Indexing with {gallery.extractor.backend.name}", add_video)
            measure_cpu_seconds("Indexing again", add_video)
        decode_seconds = measure_cpu_seconds("Decoding alone", partial(count_decoded_frames, path))
        print(f"Ratio: {index_seconds / decode_seconds:.2f}")


if __name__ == "__main__":
    main()
