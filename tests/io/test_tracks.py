"""Track files, as trackers and spreadsheets save them."""

from pathlib import Path

import pytest

from haa_plugin import HAAError
from haa_plugin.io.tracks import UNTRACKED, read_tracks

HEADER = "frame,track_id,x1,y1,x2,y2\n"


def read_text(text, **options):
    Path("tracks.txt").write_text(text, newline="")
    return read_tracks("tracks.txt", **options)


def list_rows(tracks):
    rows = zip(tracks.frames.tolist(), tracks.track_indices, tracks.boxes.tolist(), strict=True)
    return [(frame, tracks.track_ids[index], box) for frame, index, box in rows if index != UNTRACKED]


@pytest.mark.parametrize(
    "text",
    [
        "3,7,10.5,20,30,60,0.9,-1,-1,-1\n",
        "3 7 10.5  20 30 60 0 0 -1\r\n",
        "3.000000e+00 7.000000e+00 1.050000e+01 2.000000e+01 3.000000e+01 6.000000e+01\n",
        "\ufeffCamera 1\n\n3;7;10,5;20;30;60\n;;;;;\n",
        "3,007,10.5,20,30,60\n3,7.0,10.5,20,30,60\n3,-1,1,1,9,9\n",
        "# frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n3,7,10.5,20,30,60,1,-1,-1,-1\n",
        "Frame ID\tTracker ID\tcx\tcy\tw\th\n3\t7\t25.5\t50\t30\t60\n",
        "x_min,y_min,x_max,y_max,class_id,confidence,tracker_id,frame_index\n10.5,20,40.5,80,0,0.9,7,3\n",
        "frame,name,class,box,track_id\n"
        "3,person,0,\"{'x1': 10.5, 'y1': 20, 'x2': 40.5, 'y2': 80}\",7\n"
        "3,car,2,\"{'x1': 1, 'y1': 2, 'x2': 40, 'y2': 80}\",8\n",
        HEADER + "2,,,,,\n3,7,10.5,20,40.5,80\n",
    ],
)
def test_read_tracks_accepts_common_formats(text):
    assert list_rows(read_text(text)) == [(3, 7, [10.5, 20, 40.5, 80])]


def test_read_tracks_keeps_every_spelling_of_person(capsys):
    text = "name," + HEADER + "person,1,1,0,0,9,9\nPerson,1,2,0,0,9,9\ncar,1,3,0,0,9,9\n"
    assert [track for _, track, _ in list_rows(read_text(text))] == [1, 2]
    assert "skipped the rows of the classes car" in capsys.readouterr().err


def test_read_tracks_selects_class(capsys):
    text = "1,1,0,0,9,9,1,0,0\n1,2,20,0,9,9,1,2,1\n"
    assert [track for _, track, _ in list_rows(read_text(text, class_name=0))] == [1]
    assert len(list_rows(read_text(text))) == 2
    assert "classes 0, 2 are read as people" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected MOTChallenge rows"),
        ("1,1,0,0,9,9\n2,1,0,0,9\n", "line 2: height must be a number"),
        ("1,1,0,0,9,x\n2,1,0,0,9,9\n", "line 1: height must be a number"),
        ("1,1,0,0,9,9\n2,1,0,nan,9,9\n", "line 2: top must be a number"),
        ("1.5,1,0,0,9,9\n", "line 1: frame must be an integer"),
        ("1,1,0,0,-9,9\n", "line 1: width and height must be positive"),
        ("1,1,0,0,9,9\n1,1,5,0,9,9\n", "line 2: track 1 already has another box in frame 1, on line 1"),
        ('1,1,"1,500",0,9,9\n', 'line 1: the comma in "1,500" is ambiguous'),
        (HEADER, "contains no boxes"),
        ("1,-1,0,0,9,9\n", "no row has a track id"),
        ("frame,id,x,y,w,h\n1,1,5,5,9,9\n", "ambiguous"),
        ("time,id,x1,y1,x2,y2\n1,1,5,5,9,9\n", "must have a frame and a track_id column"),
        ("cam," + HEADER + "a,1,1,0,0,9,9\nb,2,1,0,0,9,9\n", "line 3: a track file must have one camera"),
    ],
)
def test_read_tracks_rejects_malformed_file(text, message):
    with pytest.raises(HAAError, match=message):
        read_text(text)


@pytest.mark.parametrize(
    ("text", "first_frame", "expected"),
    [
        ("5,1,0,0,9,9", None, 1),
        ("0,1,0,0,9,9", 0, 0),
        (HEADER + "0,1,0,0,9,9", None, 0),
        (HEADER + "10,1,0,0,9,9", None, 1),
        (HEADER + "5,1,-3,0,9,9", 0, 0),
    ],
)
def test_align_to_video_determines_first_frame(text, first_frame, expected):
    assert read_text(text).align_to_video(10, (50, 100), first_frame).first_frame == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,1,0,0,9,9\n0,1,0,0,9,9", "line 2: frame must be in 1..10 .* --first-frame 0"),
        ("11,1,0,0,9,9", "line 1: frame must be in 1..10 for this video, got 11"),
        (HEADER + "5,1,0,0,9,9", "whether they count from 0 or from 1"),
        ("1,1,0,0,9,9\n2,1,0,0,9,9\n3,1,0,60,9,9", "line 3: .* does not fit the 100x50 frame"),
        ("1,1,70,20,90,45", "line 1: .* does not fit"),
        ("1,1,0.1,0.1,0.2,0.5", "line 1: the box must be in pixels"),
    ],
)
def test_align_to_video_rejects_rows_that_do_not_fit(text, message):
    with pytest.raises(HAAError, match=message):
        read_text(text).align_to_video(10, (50, 100), None)
