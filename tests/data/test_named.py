"""Data sets known by name."""

import bz2
import functools
import gzip
import hashlib
import http.server
import shutil
import struct
import threading
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from PIL import Image
from samples import pictures, read

from raydal import InputError
from raydal.data import named

IMAGES = np.arange(4 * 28 * 28).reshape(4, 28, 28).astype(np.uint8)
LABELS = np.array([3, 1, 4, 1], np.uint8)


def mnist_files(part):
    def idx(array):
        return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()

    return {f"{part}-images-idx3-ubyte": idx(IMAGES), f"{part}-labels-idx1-ubyte": idx(LABELS)}


def put(folder, files, packed):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        Path(folder, name + ".gz" * packed).write_bytes(
            gzip.compress(content) if packed else content
        )


@pytest.mark.parametrize("packed", [False, True])
def test_mnist_is_read_packed_or_unpacked_and_nothing_is_written(packed):
    put("data/MNIST/raw", mnist_files("train") | mnist_files("t10k"), packed)
    before = set(Path().rglob("*"))
    domain, green = read("mnist"), read("colored-mnist:green")
    np.testing.assert_array_equal(domain.x[:, 0], np.concatenate([IMAGES, IMAGES]))
    assert domain.labels.to_pylist() == [3, 1, 4, 1] * 2
    np.testing.assert_array_equal(green.x, np.stack([0 * IMAGES[2:], IMAGES[2:]], axis=1))
    assert set(Path().rglob("*")) == before


@pytest.mark.parametrize("packed", [False, True])
def test_a_cut_off_data_set_is_named(packed):
    put("data/MNIST/raw", mnist_files("t10k"), packed)
    path = next(Path("data/MNIST/raw").glob("*images*"))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=f"{path.name} is cut off"):
        read("mnist:test")


def test_usps_cut_at_a_lines_end_is_noticed():
    Path("data").mkdir()
    Path("data/usps.t.bz2").write_bytes(bz2.compress(b"1 1:0.5 256:-1\n" * 2007))
    assert read("usps:test").x[0, 0, 0, 0] == 0.75
    Path("data/usps.t").write_bytes(b"1 1:0.5 256:-1\n" * 2000)
    with pytest.raises(InputError, match="cut off"):
        read("usps:test")


def test_svhn_has_its_rows_last_and_calls_zero_ten():
    x = np.random.default_rng(0).integers(256, size=(32, 32, 3, 4), dtype=np.uint8)
    Path("data").mkdir()
    scipy.io.savemat("data/test_32x32.mat", {"X": x, "y": [[1], [10], [9], [10]]})
    domain = read("svhn:test")
    assert domain.labels.to_pylist() == [1, 0, 9, 0]
    np.testing.assert_array_equal(domain.x[2, 1], x[:, :, 1, 2])
    Path("data/test_32x32.mat").write_bytes(Path("data/test_32x32.mat").read_bytes()[:5000])
    with pytest.raises(InputError, match="cut off"):
        read("svhn:test")


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
@pytest.mark.parametrize("inner", ["", "kfold"])
def test_pacs_is_found_in_folders_and_archives(packing, inner):
    with pytest.raises(InputError, match=r'put its folder "art_painting".* into data/PACS'):
        read("pacs:art")
    root = Path("unpacked" if packing else "data/PACS")
    pictures(root / inner / "art_painting", count=3)
    pictures(root / inner / "photo", count=2)
    if packing:
        shutil.make_archive("data/PACS/all", packing, root)
    art, photo = read("pacs:art"), read("pacs:photo")
    assert (art.name, len(art), len(photo)) == ("pacs:art", 6, 4)
    assert photo.labels.to_pylist() == ["across", "across", "down", "down"]


@pytest.fixture
def site(monkeypatch):
    put("site", mnist_files("t10k"), packed=True)
    sums = {
        path.name: hashlib.md5(path.read_bytes()).hexdigest() for path in Path("site").iterdir()
    }
    handler = functools.partial(
        http.server.SimpleHTTPRequestHandler, directory=Path("site").absolute()
    )
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(named, "MNIST_SITE", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(named, "CHECKSUMS", sums)
        yield Path("site")
        server.shutdown()


def test_missing_files_are_downloaded(site):
    assert read("mnist:test").labels.to_pylist() == [3, 1, 4, 1]
    assert {p.name for p in Path("data/MNIST/raw").iterdir()} == {p.name for p in site.iterdir()}


def test_a_wrong_download_is_not_kept(site):
    (site / "t10k-images-idx3-ubyte.gz").write_text("<html>log in</html>")
    with pytest.raises(InputError, match="checksum is wrong"):
        read("mnist:test")
    assert not list(Path("data/MNIST/raw").iterdir())


def test_a_failed_download_names_the_files_and_their_place():
    with pytest.raises(InputError, match=r"fetch usps.bz2, usps.t.bz2 from http.* into data/USPS"):
        read("usps")


def test_the_real_data_sets(real_data):
    mnist, usps = read("mnist", real_data), read("usps", real_data)
    assert (mnist.x.shape, usps.x.shape) == ((70_000, 1, 28, 28), (9298, 1, 16, 16))
    assert mnist.labels[:5].to_pylist() == [5, 0, 4, 1, 9]
    assert usps.labels[:5].to_pylist() == [6, 5, 4, 7, 3]
    assert (usps.x.min(), usps.x.max()) == (0, 1)


def test_domainnet_10_has_the_classes_with_the_most_real_photos():
    sizes = {f"class {number}": 1 + (7 * number) % 12 for number in range(12)}
    for name, size in sizes.items():
        for domain, count in [("real", size), ("quickdraw", 2)]:
            Path("all", domain, name).mkdir(parents=True)
            for number in range(count):
                Image.new("L", (8, 8), number).save(Path("all", domain, name, f"{number}.png"))
    for domain in ("real", "quickdraw"):
        shutil.make_archive(f"data/DomainNet/{domain}", "zip", "all", domain)
    wanted = {name for name, size in sizes.items() if size > 2}
    real, drawn = read("domainnet-10:real"), read("domainnet-10:quickdraw")
    assert set(real.labels.to_pylist()) == set(drawn.labels.to_pylist()) == wanted
    assert (len(real), len(drawn), len(read("domainnet:real"))) == (75, 20, 78)
