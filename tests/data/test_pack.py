import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from helpers import (
    CAFFE,
    DATA,
    PROGRAM,
    class_folders,
    needs_data,
    picture,
    run,
    save_picture,
    start,
    wait_until,
)
from PIL import Image, ImageOps
from recorded import assert_as_in_caffe

from placesvgg_caffe import iter_lmdb
from placesvgg_caffe.formats.database import open_database
from placesvgg_caffe.formats.mean import read_mean


def records(path):
    return [(key, image.tobytes(), label) for key, image, label in iter_lmdb(path)]


def test_equals_caffes_own_tools(cli):
    for n in range(5):
        save_picture(Path(f"in/{n} é.png"), picture(n, 20 + 9 * n, 70 - 9 * n))
    Path("list").write_text("".join(f"{n} é.png {n}\n" for n in range(5)))
    cli("pack", "list", "ours", "--root", "in", "--size", 32, "--no-shuffle")

    def packed(database, mean):
        images = {f"{key} {label}": image for key, image, label in iter_lmdb(database)}
        return images | {"mean": read_mean(Path(mean))}

    def ask_caffe():
        size = ("-resize_height=32", "-resize_width=32")
        run(CAFFE / "convert_imageset", *size, "in/", "list", "theirs")
        run(CAFFE / "compute_image_mean", "ours", "mean")
        return packed("theirs", "mean")

    assert_as_in_caffe("pack", packed("ours", "ours/mean.binaryproto"), ask_caffe, atol=1e-4)


def test_the_shuffle_is_seeded_and_keeps_each_label(cli):
    class_folders(Path("in"))
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        cli("pack", "in", name, "--size", 8, "--seed", seed)
    assert records("a") == records("b") != records("c")
    names = Path("a/labels.txt").read_text().split()
    assert all(f"_{names[label]}/" in key for key, _, label in records("a"))
    assert [label for *_, label in records("a")] != [0] * 4 + [1] * 4 + [2] * 4


def test_a_fitting_jpeg_is_stored_as_it_is_unless_caffe_would_misread_it(cli):
    colour = save_picture(Path("in/a/0.jpg"), picture(0))
    save_picture(Path("in/a/1.jpg"), picture(1)[..., 0])
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(picture(2)).save("in/a/2.jpg", exif=exif)
    cli("pack", "in", "db", "--size", 40, "--encode", "jpg", "--no-shuffle")
    stored = [open_database(Path("db")).read(n)[1].data for n in range(3)]
    assert stored[0] == colour.read_bytes()
    for n, data in enumerate(stored):
        native = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        assert np.abs(native - cv2.imread(f"in/a/{n}.jpg").astype(int)).mean() < 4


@needs_data
def test_awkward_images_give_the_right_pixels(cli):
    message = cli("pack", DATA / "images", "db", status=1)
    assert "32x32x12_grayscale.jpg" in message and "32x32x12_ycbcr.jpg" in message
    cli("pack", DATA / "images", "db", "--skip-bad")
    assert Path("db/skipped.txt").read_text().count("x12_") == 2
    assert len(records("db")) == len(list(DATA.glob("images/**/*.[jp][pn]g"))) - 2
    for key, image, _ in iter_lmdb("db"):
        opened = ImageOps.exif_transpose(Image.open(DATA / "images" / key[9:]))
        if opened.mode == "I;16":  # Pillow would clip it
            opened = Image.fromarray((np.array(opened) >> 8).astype(np.uint8))
        opened.info.pop("transparency", None)
        expected = cv2.resize(np.array(opened.convert("RGB"))[..., ::-1], (256, 256))
        assert np.abs(image - expected.astype(int)).max() <= 2, key


def test_missing_and_broken_images(cli):
    whole = save_picture(Path("good.jpg"), picture(0, 200, 200)).read_bytes()
    Path("empty.jpg").touch()
    Path("cut.jpg").write_bytes(whole[: len(whole) // 2])
    Path("list").write_text("good.jpg 0\ngone.jpg 1\nempty.jpg 0\ncut.jpg 1\nlost/too.jpg 1")
    message = cli("pack", "list", "db", status=1)
    assert "gone.jpg" in message and "lost/too.jpg" in message
    Path("some").write_text("good.jpg 0\nempty.jpg 0\ncut.jpg 1")
    message = cli("pack", "some", "db", status=1)
    assert "empty.jpg is empty" in message and "cut.jpg is unreadable" in message
    assert not any(Path().glob("*db*"))
    assert "Left out 4" in cli("pack", "list", "db", "--skip-bad")
    assert len(Path("db/skipped.txt").read_text().splitlines()) == 4
    assert np.array_equal(read_mean(Path("db/mean.binaryproto")), next(iter_lmdb("db"))[1])


def test_nothing_is_overwritten_unasked(cli):
    class_folders(Path("in"))
    cli("pack", "in", "db", "--size", 8)
    before = records("db")
    assert "--overwrite" in cli("pack", "in", "db", status=1)
    assert "more than a database" in cli("pack", "in", "in", "--overwrite", status=1)
    Path("in/city/0.png").write_text("broken")
    cli("pack", "in", "db", "--overwrite", status=1)
    assert records("db") == before
    cli("pack", "in", "db", "--overwrite", "--skip-bad")
    assert len(records("db")) == 11


def test_a_killed_pack_leaves_nothing_that_looks_whole(cli):
    save_picture(Path("a.png"), picture(0, 600, 600))
    Path("list").write_text("a.png 0\n" * 50_000)
    process = start(*PROGRAM, "pack", "list", "db", "--size", 16)
    wait_until(Path(".db.partial/partial").exists)
    process.kill()
    process.communicate()
    assert not Path("db").exists() and not any(Path().rglob("data.mdb"))
    Path("list").write_text("a.png 0\n")
    cli("pack", "list", "db")
    assert sorted(os.listdir()) == ["a.png", "db", "list"]


def test_checks_the_disk_first(cli, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**6))
    assert "--encode jpg" in cli("pack", class_folders(Path("in")), "db", status=1)


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="others refuse such names")
def test_names_that_are_not_utf8(cli):
    save_picture(Path(os.fsdecode(b"in/caf\xe9/\xff.png")), picture(0))
    Path(os.fsdecode(b"in/caf\xe9/\xff.txt")).write_text("notes")
    cli("pack", "in", "db")
    assert Path("db/labels.txt").read_bytes() == b"caf\xe9\n" and len(records("db")) == 1
