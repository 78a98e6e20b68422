import shutil
from pathlib import Path

import pytest
from samples import pictures, read

from raydal.errors import InputError

LINES = ["Real World/down/03.png 1", "Real World/across/00.png 0", "Real World/down/01.png 1"]


@pytest.fixture(autouse=True)
def images():
    pictures("set/Real World")
    Path("set/image_list").mkdir()


def listed(text, path="set/list.txt", encoding="utf-8"):
    Path(path).write_bytes(text.encode(encoding))
    return read(path)


@pytest.mark.parametrize("path", ["set/list.txt", "set/image_list/Rw.TXT"])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("\n".join(LINES), "utf-8"),
        ("\r\n".join(["", *LINES, "", ""]).replace("/", "\\"), "utf-8-sig"),
        ("\n".join(LINES).replace("png ", "png\t") + " \n", "utf-16"),
    ],
)
def test_a_list_gives_its_images_and_labels_in_its_order(path, text, encoding):
    rows = listed(text, path, encoding)
    assert rows.labels.to_pylist() == [1, 0, 1]
    assert [*rows.files] == [(line[:-2], Path("set", line[:-2]).read_bytes()) for line in LINES]


def test_images_without_a_number_or_with_minus_one_have_no_label():
    paths = [line[:-2] for line in LINES]
    assert listed("\n".join(paths)).labels is None
    assert listed(f"{paths[0]} -1\n{paths[1]} 7\n{paths[2]}").labels.to_pylist() == [None, 7, None]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("Real World/down/02.png down", "line 4: each line must be an image's path"),
        ("Real World/down/99.png 1", "lists Real World/down/99.png, which is not in"),
        (LINES[0], "03.png 2 times"),
    ],
)
def test_a_bad_line_is_named(line, cause):
    with pytest.raises(InputError, match=cause):
        listed("\n".join([*LINES, line]))


@pytest.mark.parametrize("packed", [None, "zip", "tar"])
@pytest.mark.parametrize(
    ("name", "home", "inner"),
    [
        ("office-31:dslr", "Office-31", "Original_images/dslr/images"),
        ("office-home:real", "Office-Home", "OfficeHomeDataset_10072016/Real World"),
        ("office-home:real", "Office-Home", "Real_World"),
        ("visda:validation", "VisDA", "validation"),
    ],
)
def test_a_named_set_is_found_as_its_makers_lay_it_out(name, home, inner, packed):
    root = Path("unpacked" if packed else f"data/{home}")
    pictures(root / inner, count=2)
    (root / inner / "image_list.txt").write_text("across/00.png 0\n")
    if packed:
        shutil.make_archive(f"data/{home}/download", packed, root)
    assert read(name).labels.to_pylist() == ["across", "across", "down", "down"]
