"""``Gallery.add_video``, and the other operations on its entries."""

import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import av
import numpy as np
import pytest

from haa_plugin import Extractor, HAAError
from haa_plugin.io.image import write_image
from haa_plugin.search import video_ingest
from videos import decode_all_frames, render_frame, write_tracks, write_video

START_TIME = datetime(2027, 1, 31, 9, 30, tzinfo=UTC)


@pytest.fixture(scope="module")
def source_path(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "source.mp4")


@pytest.fixture(scope="module")
def new_extractor(weights_paths):
    return Extractor(weights_paths[1], precision="fp32")


@pytest.fixture
def add_video(gallery, source_path):
    """Adds `footage/entrance.mp4`, with two tracks of three crops each."""
    Path("footage").mkdir()
    shutil.copy(source_path, "footage/entrance.mp4")
    write_tracks("footage/entrance.txt")

    def add_video(directory="footage", **options):
        options = {"camera": "door", "start_time": START_TIME, "crops_per_track": 3} | options
        return gallery.add_video(f"{directory}/entrance.mp4", tracks=f"{directory}/entrance.txt", **options)

    return add_video


def get_expected_crops(entries, path):
    frames = decode_all_frames(path)
    return [frames[entry.frame - 1][8:88, 40 * entry.track - 36 : 40 * entry.track - 4] for entry in entries]


def get_features(gallery):
    return np.stack([entry.feature for entry in gallery.list_entries()])


def execute_sql(statement):
    with closing(sqlite3.connect("g.db")) as connection, connection:
        return connection.execute(statement).fetchall()


def test_add_video_embeds_boxes_of_their_frames(gallery, add_video, extractor, source_path):
    assert add_video() == (6, 0)
    expected_features = extractor.compute_features(get_expected_crops(gallery.list_entries(), source_path))
    np.testing.assert_allclose(get_features(gallery), expected_features, atol=1e-5)


def test_add_video_stores_metadata(gallery, add_video):
    add_video(tags={"shift": "day"})
    entry = gallery.list_entries(track=2, tags={"shift": "day"})[0]
    assert (entry.camera, entry.recording, entry.frame, entry.frame_index) == ("door", "entrance", 11, 10)
    assert (entry.box, entry.time) == ((44, 8, 76, 88), START_TIME + timedelta(seconds=1))


def test_add_video_stores_span_of_entire_track(add_video):
    add_video()
    start = START_TIME.timestamp()
    spans = execute_sql("SELECT DISTINCT first_frame, last_frame, start_seconds, end_seconds FROM track_spans")
    np.testing.assert_allclose(
        spans, [(1, 40, start, start + 3.9), (11, 30, start + 1, start + 2.9)], rtol=0, atol=1e-5
    )


def test_add_video_with_zero_based_frames_uses_next_frame(gallery, add_video):
    write_tracks("footage/entrance.txt", [(1, 5, 5)])
    add_video(first_frame=0)
    assert [(entry.frame, entry.frame_index) for entry in gallery.list_entries()] == [(5, 5)]


def test_add_video_again_updates_only_metadata(gallery, add_video):
    add_video()
    Path("footage/entrance.mp4").touch()
    assert add_video(camera="lobby", recording="monday") == (0, 6)
    assert {(entry.camera, entry.recording) for entry in gallery.list_entries()} == {("lobby", "monday")}
    assert list(gallery.storage.read_recordings()) == ["monday"]


def test_interrupted_add_video_resumes(gallery, add_video, monkeypatch):
    monkeypatch.setattr(video_ingest, "COMMIT_INTERVAL", 4)
    compute_features = Extractor.compute_features

    def interrupt_second_chunk(extractor, images):
        if len(gallery):
            raise KeyboardInterrupt
        return compute_features(extractor, images)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Extractor, "compute_features", interrupt_second_chunk)
        add_video()
    assert add_video() == (2, 4)


def test_corrupt_frames_are_reported_after_others_are_stored(gallery, add_video):
    with av.open("footage/entrance.mp4") as container:
        packet = list(container.demux())[14]
    with open("footage/entrance.mp4", "r+b") as file:
        file.seek(packet.pos)
        file.write(b"\xff" * packet.size)
    with pytest.raises(HAAError, match=r"corrupt or truncated at frame 1\d"):
        add_video(crops_per_track=40)
    assert {1, 40} <= {entry.frame for entry in gallery.list_entries()}


def test_changed_tracks_replace_entries(gallery, add_video):
    add_video()
    write_tracks("footage/entrance.txt", [(1, 1, 40), (3, 5, 6)])
    assert add_video() == (2, 3)
    assert sorted(entry.track for entry in gallery.list_entries()) == [1, 1, 1, 3, 3]


def test_invalid_tracks_keep_entries(gallery, add_video):
    add_video()
    write_tracks("footage/entrance.txt", [(1, 39, 41)])
    with pytest.raises(HAAError, match=r"line 3: frame must be in 1\.\.40"):
        add_video()
    assert len(gallery) == 6


def test_overwritten_video_has_no_crops_until_added_again(gallery, add_video):
    add_video()
    write_video("footage/entrance.mp4", first_index=100)
    assert gallery.read_crops(gallery.list_entries()) == [None] * 6
    assert len(gallery.search(render_frame(0))[0]) == 6
    assert (add_video(), len(gallery)) == ((6, 0), 6)


def test_videos_with_one_file_name_are_separate_recordings(gallery, add_video):
    shutil.copytree("footage", "tuesday")
    add_video()
    add_video("tuesday")
    assert {entry.recording for entry in gallery.list_entries()} == {"entrance", "entrance-2"}
    with pytest.raises(HAAError, match="already has other entries"):
        add_video("tuesday", recording="entrance")


def test_add_video_reads_directory_of_frames(gallery):
    for index in range(4):
        write_image(Path(f"frames/{index}.png"), render_frame(index))
    write_tracks("tracks.txt", [(1, 3, 3)])
    with pytest.raises(HAAError, match="needs --frame-rate"):
        gallery.add_video("frames", "tracks.txt", start_time=START_TIME)
    assert gallery.add_video("frames", "tracks.txt", start_time=START_TIME, frame_rate=2) == (1, 0)
    [entry] = gallery.list_entries()
    assert (Path(entry.path).name, entry.time) == ("2.png", START_TIME + timedelta(seconds=1))
    np.testing.assert_array_equal(gallery.read_crops([entry])[0], render_frame(2)[8:88, 4:36])
    assert gallery.add_video("frames", "tracks.txt") == (0, 1)


def test_read_crops_cuts_from_video_without_thumbnails(gallery, add_video, source_path):
    add_video()
    entries = gallery.list_entries()[::-1]
    assert execute_sql("SELECT * FROM thumbnails") == []
    np.testing.assert_array_equal(gallery.read_crops(entries), get_expected_crops(entries, source_path))


def test_thumbnails_can_be_added_later_and_outlive_video(gallery, add_video, source_path):
    add_video()
    assert add_video(thumbnails=True) == (0, 6)
    shutil.rmtree("footage")
    entries = gallery.list_entries()
    errors = np.subtract(gallery.read_crops(entries), get_expected_crops(entries, source_path), dtype=int)
    assert np.abs(errors).mean() < 2


def test_reindex_embeds_from_video(gallery, add_video, new_extractor, source_path):
    add_video(thumbnails=True)
    assert gallery.reindex(new_extractor) == 6
    expected_features = new_extractor.compute_features(get_expected_crops(gallery.list_entries(), source_path))
    np.testing.assert_allclose(get_features(gallery), expected_features, atol=1e-5)


def test_reindex_without_video_needs_thumbnails(gallery, add_video, new_extractor):
    add_video()
    write_video("footage/entrance.mp4", first_index=100)
    with pytest.raises(HAAError, match=r"entrance\.mp4: changed since it was added"):
        gallery.reindex(new_extractor)
    add_video(thumbnails=True)
    shutil.rmtree("footage")
    assert gallery.reindex(new_extractor) == 6
    expected_features = new_extractor.compute_features(gallery.read_crops(gallery.list_entries()))
    np.testing.assert_allclose(get_features(gallery), expected_features, atol=1e-5)


@pytest.mark.parametrize("is_added_first", [False, True])
def test_moved_video_keeps_entries_and_recording(is_added_first, gallery, add_video):
    add_video()
    shutil.copytree("footage", "archive", copy_function=shutil.copy)
    shutil.rmtree("footage")
    if is_added_first:
        add_video("archive")
    assert gallery.move_directory("footage", "archive") == 6
    [(name, recording)] = gallery.storage.read_recordings().items()
    assert (name, len(video_ingest.read_recording_tracks(recording).frames)) == ("entrance", 60)
    assert (add_video("archive"), len(gallery)) == ((0, 6), 6)


def test_read_recording_tracks_rejects_changed_file(gallery, add_video):
    add_video()
    write_tracks("footage/entrance.txt", [(1, 1, 2)])
    with pytest.raises(HAAError, match="changed since it was indexed"):
        video_ingest.read_recording_tracks(gallery.storage.read_recordings()["entrance"])


def test_removal_leaves_no_byte_of_recording(gallery, add_video):
    add_video(thumbnails=True)
    execute_sql("INSERT INTO identities SELECT id, 0x7A7A7A7A7A7A7A7A FROM images")
    fragments = [b"entrance", b"footage", b"JFIF", b"zzzzzzzz", get_features(gallery)[0].tobytes()]
    assert all(fragment in Path("g.db").read_bytes() for fragment in fragments)
    assert gallery.remove(recording="entrance") == 6
    content = b"".join(path.read_bytes() for path in Path().glob("*g.db*"))
    assert [fragment for fragment in fragments if fragment in content] == []


def test_forget_removes_one_identity(gallery, add_video, run_cli):
    add_video(thumbnails=True)
    execute_sql("INSERT INTO identities SELECT id, track + 10 FROM sightings")
    assert "3 removed" in run_cli("forget", "--gallery", "g.db", "--identity", 11)
    assert execute_sql("SELECT count(*), min(identity_id) FROM thumbnails LEFT JOIN identities USING (id)") == [(3, 12)]
    assert "identity" in run_cli("forget", "--gallery", "g.db", "--identity", 11, fails=True)


def test_search_entries_leaves_out_only_query_track(gallery, add_video):
    shutil.copytree("footage", "lobby")
    add_video()
    add_video("lobby", camera="lobby")
    matches = gallery.search_entries(gallery.list_track_entries(1, camera="door"))
    assert (matches[0].camera, matches[0].track, matches[0].distance) == ("lobby", 1, pytest.approx(0, abs=1e-5))
    assert sorted((match.camera, match.track) for match in matches[1:]) == [("door", 2), ("lobby", 2)]
    with pytest.raises(HAAError, match="2 tracklets have track 1"):
        gallery.list_track_entries(1)
    with pytest.raises(HAAError, match="unknown track '9'"):
        gallery.list_track_entries(9)


def test_index_command_adds_video(gallery, add_video, run_cli, weights_paths):
    arguments = ["index", "footage/entrance.mp4", "--gallery", "g.db", "--weights", weights_paths[0]]
    assert "needs --tracks" in run_cli(*arguments, fails=True)
    output = run_cli(
        *arguments, "--tracks", "footage/entrance.txt", "--camera", "a", "--start-time", "2027-01-31T09:30"
    )
    assert "counted from 1\ng.db: 16 added" in output
    assert gallery.list_entries(camera="a")[0].time == datetime(2027, 1, 31, 9, 30)
