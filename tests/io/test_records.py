import os
import sys
from datetime import datetime
from pathlib import Path

import pytest

from haa_plugin.errors import HAAError
from haa_plugin.io.records import read_image_records
from helpers import run_subprocess, write_random_images


def read_csv(*lines):
    Path("t.csv").write_text("\n".join(lines))
    return read_image_records("t.csv")


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("x1,y1,x2,y2", "10,20,40,100"),
        ("X min,Y min,X max,Y max", "10,20,40,100"),
        ("x0,y0,x1,y1", "10,20,40,100"),
        ("bbox_x1,bbox_y1,bbox_x2,bbox_y2", "10,20,40,100"),
        ("left,right,top,bottom", "10,40,20,100"),
        ("left,top,width,height", "10,20,30,80"),
        ("bb_left,bb_top,bb_width,bb_height", "10,20,30,80"),
        ("x_center,y_center,w,h", "25,60,30,80"),
        ("box", '"[10, 20, 40, 100]"'),
    ],
)
def test_read_image_records_converts_box_formats(header, cells):
    (record,) = read_csv(f"path,{header}", f"a.png,{cells}")
    assert (record.box, record.tags) == ((10, 20, 40, 100), ())


@pytest.mark.parametrize(
    "header",
    [
        "x,y,w,h", "X,Y,Width,Height", "bbox", "xywh", "bbox_0,bbox_1,bbox_2,bbox_3", "bbox_x,bbox_y,bbox_w,bbox_h",
        "x1,y1,x2", "det_x1,det_y1,det_x2,det_y2", "cx,cy,w,h,angle", "x1,y1,x2,y2,x3,y3,x4,y4",
    ],
)  # fmt: skip
def test_read_image_records_rejects_ambiguous_box_columns(header):
    with pytest.raises(HAAError, match="incomplete or ambiguous"):
        read_csv(f"path,{header}", "a.png,1")


@pytest.mark.parametrize(("cells", "message"), [("40,20,30,80", "x1 < x2"), ("10,20,,80", "x2 must be a number")])
def test_read_image_records_rejects_malformed_box(cells, message):
    with pytest.raises(HAAError, match=f"line 2: .*{message}"):
        read_csv("path,x1,y1,x2,y2", f"a.png,{cells}")


@pytest.mark.parametrize("header", ["width,height", "x,y", "top,bottom", "top_color,bottom_color"])
def test_read_image_records_keeps_other_columns_as_tags(header):
    (record,) = read_csv(f"path,{header}", "a.png,1,2")
    assert dict(record.tags) == dict(zip(header.split(","), "12", strict=True))


def test_read_image_records_lists_every_box_of_a_frame():
    records = read_csv("path,track,x1,y1,x2,y2", "a.png,1,0,0,9,20", "a.png,2,5,0,19,20", "a.png,1,0,0,9,20", "b.png,3")
    assert [(record.track, record.box) for record in records] == [
        ("1", (0, 0, 9, 20)),
        ("2", (5, 0, 19, 20)),
        ("3", None),
    ]


def test_read_image_records_rejects_conflicting_rows():
    with pytest.raises(HAAError, match=r"line 3: .*listed earlier"):
        read_csv("path,track", "a.png,1", "a.png,2")


def test_read_image_records_parses_tracks():
    records = read_csv("path,track", f"a.png,{2**64 - 1}", "b.png,-1", "c.png,-1.0", "d.png,N/A", "e.png,7.0")
    assert [record.track for record in records] == [str(2**64 - 1), None, None, None, "7"]


def test_read_image_records_normalizes_tag_names():
    (record,) = read_csv("File;Cam;Consent;case-no", "a.png;door;withdrawn;A7")
    assert (record.camera, record.metadata.tags) == ("door", {"consent": "withdrawn", "case_no": "A7"})


def test_read_image_records_joins_date_and_time_columns():
    assert read_csv("path,Date,Time", "a.png,2027-01-31,9:30")[0].time == datetime(2027, 1, 31, 9, 30)


def test_read_image_records_parses_layout():
    write_random_images("site", ["door/7/20270131_120000_a.png"])
    (record,) = read_image_records("site", "{camera}/{track}/{time}_{tag:kind}")
    assert record.path == os.path.abspath("site/door/7/20270131_120000_a.png")
    assert vars(record.metadata) == {
        "camera": "door",
        "track": "7",
        "time": datetime(2027, 1, 31, 12),
        "tags": {"kind": "a"},
    }


def test_read_image_records_rejects_empty_source():
    with pytest.raises(HAAError, match="must not be empty"):
        read_image_records("")


def test_records_module_does_not_import_torch():
    program = "import sys, haa_plugin.io.records, haa_plugin.utils.labels; print('torch' in sys.modules)"
    assert run_subprocess(sys.executable, "-c", program).strip() == "False"
