"""Array files, svmlight, and folders and archives of images."""

import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from PIL import Image
from samples import pictures, read
from sklearn.datasets import dump_svmlight_file

from raydal import InputError
from raydal.data.pixels import as_pixels
from raydal.data.readers import read_pair
from raydal.data.roles import Request

X, Y = np.array([[1.5, 0, 2], [0, 3, 4], [5, 0, 0], [0, 0, 6]]), np.array([3, 7, 10, 7])


def test_every_array_format_gives_the_same_rows():
    np.save("x.npy", X)
    np.save("y.npy", Y)
    np.savez("a.npz", embedding=X, kind=Y)
    scipy.io.savemat("a.mat", {"fts": X, "labels": Y[:, None]})
    scipy.io.savemat("b.mat", {"X": scipy.sparse.csc_matrix(X.T), "y": Y.astype(float)})
    dump_svmlight_file(X, Y, "a.dat", zero_based=False)
    dump_svmlight_file(X, Y, "a.svm", comment="from 0")
    for name in ("x.npy", "a.npz", "a.mat", "b.mat", "a.dat", "a.svm"):
        domain = read(name, needs_labels=True, label="y.npy" if name == "x.npy" else None)
        assert (domain.x.tolist(), domain.labels.to_pylist()) == (X.tolist(), Y.tolist()), name


def test_an_svmlight_target_that_ends_early_has_the_sources_width():
    Path("s.svm").write_text("+1 1:1 4:2\n-1 2:3\n")
    Path("t.svm").write_text("0 2:5\n0 3:6\n")
    source, target = read_pair("s.svm", "t.svm", Request(), Path())
    assert (source.labels.to_pylist(), target.labels) == ([1, -1], None)
    assert target.x.tolist() == [[0, 5, 0, 0], [0, 0, 6, 0]]


def test_images_have_their_channels_first():
    assert read(np.zeros((2, 5, 6))).x.shape == (2, 1, 5, 6)
    assert read(np.zeros((2, 5, 6, 3))).x.shape == (2, 3, 5, 6)
    assert read(np.zeros((2, 3, 5, 6))).x.shape == (2, 3, 5, 6)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": np.eye(2), "b": np.eye(2)}, 'no array "X"; it holds "a", "b"'),
        ({"X": np.array([[1, np.inf]])}, "row 0, column 1: the value is infinite"),
        ({"X": np.full((2, 2, 2), np.nan)}, "row 0, column 0: the value is missing"),
        ({"X": np.array([[{}]])}, "pickled objects, which are never loaded"),
        ({"X": np.ones(3)}, r"the shape is \(3,\)"),
        ({"X": np.eye(2) * 1j}, "not real numbers"),
        ({"X": np.eye(2), "y": np.eye(2)}, "not one a row"),
    ],
)
def test_bad_arrays_are_refused(arrays, message):
    np.savez("t.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read("t.npz")


def test_sizes_past_the_limits_are_refused_before_anything_is_loaded():
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 100)}
    with zipfile.ZipFile("t.npz", "w") as archive, archive.open("X.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, header)
    Path("t.svm").write_text("1 1:1 900000000:1\n")
    Path("t.pkl").write_bytes(b"")
    for name, message in [("t.npz", "reads up to"), ("t.svm", "columns"), ("t.pkl", "a pickle")]:
        with pytest.raises(InputError, match=message):
            read(name)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_reads_like_its_folder_and_is_not_unpacked(kind):
    pictures("all/photos")
    pictures("all/drawings", seed=1)
    Path("all/photos/down/.DS_Store").write_text("")
    Path("all/photos/notes.txt").write_text("")
    one = shutil.make_archive("a", kind, "all", "photos")
    two = shutil.make_archive("b", kind, "all")
    before, folder = set(Path().rglob("*")), as_pixels(read("all/photos"))
    assert folder.ids[13].as_py() == "down/01.png"
    assert folder.labels.to_pylist() == ["across"] * 12 + ["down"] * 12
    assert folder.notes == ("photos: files that are no images are left out: 1",)
    np.testing.assert_array_equal(
        folder.x[13].transpose(1, 2, 0), Image.open("all/photos/down/01.png")
    )
    for domain in (as_pixels(read(one)), as_pixels(read(f"{two}/photos"))):
        np.testing.assert_array_equal(domain.x, folder.x)
        assert (domain.ids, domain.labels) == (folder.ids, folder.labels)
    assert set(Path().rglob("*")) == before
    with pytest.raises(InputError, match="name the folder that holds the class folders"):
        read(two, needs_labels=True)


def test_an_archive_with_a_path_that_leads_outside_is_refused():
    with tarfile.open("a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../outside.png"), io.BytesIO())
    with pytest.raises(InputError, match="leads outside it"):
        read("a.tar")


def test_images_of_every_mode_size_and_orientation_come_out_alike():
    Path("flat").mkdir()
    grey = np.zeros((8, 12), np.uint8)
    grey[:, :6] = 255
    Image.fromarray(grey).save("flat/a.png")
    Image.fromarray(grey).convert("P").save("flat/b.GIF")
    Image.fromarray(grey.astype(np.uint16) * 257).save("flat/c.png")
    Image.fromarray(np.dstack([0 * grey, 255 - grey])).save("flat/d.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(grey)).save("flat/e.jpg", exif=exif, quality=100)
    Image.fromarray(grey.repeat(4, 0).repeat(4, 1)).save("flat/f.bmp")
    domain = as_pixels(read("flat"))
    assert (domain.labels, domain.x.shape) == (None, (6, 1, 8, 12))
    assert np.abs(domain.x.astype(int) - grey).mean((1, 2, 3)).max() < 6
    assert domain.notes == ("flat: 1 images are resized to 8 × 12",)


def test_a_damaged_image_is_named():
    path = Path(pictures("photos"), "down/03.png")
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match=r"photos/down/03.png is cut off"):
        as_pixels(read("photos"))


def test_an_unlabelled_target_takes_the_sources_orientation_and_not_its_labels():
    np.save("x.npy", X)
    np.save("y.npy", Y)
    scipy.io.savemat("t.mat", {"X": X.T})
    for name in ("x.npy", "t.mat"):
        _, target = read_pair("x.npy", name, Request(label="y.npy"), Path())
        assert (target.x.tolist(), target.labels) == (X.tolist(), None)
