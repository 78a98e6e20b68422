"""Text files in other encodings than UTF-8."""

import gzip
from pathlib import Path

import pytest
from data.small_tables import TIDY, lines, put
from samples import read

from raydal import InputError
from raydal.data.readers import batches
from raydal.data.roles import Request


def test_a_packed_table_and_another_script():
    assert read(put(gzip.compress(TIDY.encode()), "t.csv.gz")).x.shape == (3, 2)
    words = ["собака и кошка", "лошадь в поле"]
    text = "a,label\n" + "".join(f"{n}.5,{words[n % 2]}\n" for n in range(0, 90, 3))
    put(text.encode("cp1251"))
    assert read("t.csv", encoding="cp1251").labels.to_pylist()[:2] == words
    with pytest.raises(InputError, match="is not utf-8 throughout"):
        read("t.csv", encoding="utf-8")


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", ["болен", "здоров"]),
        ("cp1251", ["да", "no"]),
        ("cp1253", ["ναι", "όχι"]),
        ("cp932", ["陽性", "陰性"]),
        ("gbk", ["是", "否"]),
        ("cp1250", ["mały", "duży"]),
    ],
)
def test_another_code_page_is_never_read_as_cp1252(encoding, words):
    put(
        lines("{a},{y}", "a,label\n")
        .replace(",0", f",{words[0]}")
        .replace(",1", f",{words[1]}")
        .encode(encoding)
    )
    with pytest.raises(InputError, match="name its encoding with --encoding"):
        read("t.csv")
    domain = read("t.csv", encoding=encoding)
    (new,) = batches("t.csv", "", Request(like=domain.layout, batch=99), Path())
    assert domain.classes().to_pylist() == new.classes().to_pylist() == words


def test_western_text_needs_no_flag_and_the_flag_leaves_utf_8_alone():
    words = ["coração", "« Été »", "Größe 20 °C", "€€€", "hää", "5 m³"]
    text = "a,label\n" + "".join(f"0.5,{word}\n" for word in words)
    assert read(put(text.encode("cp1252"))).labels.to_pylist() == words
    assert read(put(text), encoding="cp1251").labels.to_pylist() == words
