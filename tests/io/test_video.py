"""Random access to frames, compared with sequential decoding."""

from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from haa_plugin import HAAError
from haa_plugin.io.image import write_image
from haa_plugin.io.video import open_video
from videos import decode_all_frames, render_frame, write_video

B_FRAMES = {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}
OPEN_GOP = {"x264-params": "bframes=3:b-adapt=0:scenecut=0:open-gop=1"}


def assert_random_access_equals_sequential_decoding(path):
    expected_frames = decode_all_frames(path)
    video = open_video(str(Path(path).absolute()))
    assert video.frame_count == len(expected_frames)
    last_index = video.frame_count - 1
    for indices in ([0], [last_index], [10, 11, 12, 13], [2, 23, last_index - 1], range(video.frame_count)):
        frames = list(video.read_frames(indices))
        assert [index for index, _ in frames] == list(indices)
        for index, image in frames:
            np.testing.assert_array_equal(image, expected_frames[index])


def copy_packets(source, destination, skipped_count=0, shift_seconds=0):
    with av.open(source) as reader, av.open(destination, "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        for packet in [packet for packet in reader.demux() if packet.size][skipped_count:]:
            packet.pts -= int(shift_seconds / packet.time_base)
            packet.dts -= int(shift_seconds / packet.time_base)
            packet.stream = stream
            writer.mux(packet)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", B_FRAMES),
        ("a.mp4", "libx264", OPEN_GOP),
        ("a.mkv", "libx264", OPEN_GOP),
        ("a.ts", "libx264", B_FRAMES),
        ("a.avi", "libx264", B_FRAMES),
        ("a.h264", "libx264", B_FRAMES),
        ("a.mov", "libx265", {"x265-params": "log-level=none:scenecut=0", "preset": "ultrafast"}),
        ("a.avi", "mpeg4", {}),
        ("a.mp4", "mpeg4", {"bf": "2"}),
        ("a.avi", "mjpeg", {}),
        ("a.ts", "libx264", {"x264-params": "tff=1"}),
        ("a.mpg", "mpeg2video", {"bf": "2", "strict": "-1"}),
        ("a.webm", "libvpx-vp9", {"deadline": "realtime"}),
    ],
)
def test_read_frames_equals_sequential_decoding(name, codec, options):
    assert_random_access_equals_sequential_decoding(write_video(name, codec=codec, options=options))


def test_read_frames_follows_edit_list():
    copy_packets(write_video("a.mp4", options=B_FRAMES), "trimmed.mp4", shift_seconds=0.5)
    assert len(decode_all_frames("trimmed.mp4")) == 35
    assert_random_access_equals_sequential_decoding("trimmed.mp4")


def test_read_frames_starts_at_first_keyframe():
    copy_packets(write_video("a.ts", options=B_FRAMES), "cut.ts", skipped_count=5)
    assert_random_access_equals_sequential_decoding("cut.ts")


def test_offsets_follow_variable_frame_rate():
    milliseconds = (500 + np.cumsum([20, 300] * 10)).tolist()
    video = open_video(write_video("a.mkv", 20, options=B_FRAMES, milliseconds=milliseconds))
    np.testing.assert_allclose(video.offsets * 1000, np.subtract(milliseconds, milliseconds[0]), atol=1e-6)


def test_offsets_are_unknown_for_raw_stream():
    assert open_video(write_video("a.h264", 5)).offsets is None


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_read_frames_rotates_like_opencv(rotation):
    path = write_video("a.mp4", 2, rotation=rotation)
    capture = cv2.VideoCapture(path)
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # off by default in OpenCV 4.11
    expected_image = capture.read()[1][..., ::-1]
    [(_, image)] = open_video(path).read_frames([0])
    assert np.abs(image.astype(int) - expected_image).mean() < 3


@pytest.mark.parametrize("content", [b"", b"not a video", b"ffconcat version 1.0\nfile a.mp4\n"])
def test_open_video_rejects_other_files(content):
    write_video("a.mp4", 2)
    Path("b.mp4").write_bytes(content)
    with pytest.raises(HAAError, match=r"b\.mp4: (not a readable video|contains no)"):
        open_video(str(Path("b.mp4").absolute()))


def write_frames(numbers):
    for number in numbers:
        write_image(Path(f"sequence/img1/frame{number}.png"), render_frame(number))
    return str(Path("sequence").absolute())


def test_frame_directory_sorts_by_number():
    [(_, image)] = open_video(write_frames([8, 9, 10, 11])).read_frames([2])
    np.testing.assert_array_equal(image, render_frame(10))


def test_frame_directory_reads_frame_rate():
    path = write_frames([1, 2, 3])
    Path("sequence/seqinfo.ini").write_text("[Sequence]\nframeRate=4\n")
    assert open_video(path).offsets.tolist() == [0, 0.25, 0.5]


def test_frame_directory_rejects_missing_frame():
    with pytest.raises(HAAError, match=r"frame3\.png: the frame after it is missing"):
        open_video(write_frames([1, 2, 3, 5, 6]))
