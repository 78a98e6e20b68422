"""Write samples of MNIST, USPS and SVHN into a folder, with the list of their six pairs."""

import argparse
import itertools
from pathlib import Path

import numpy as np

from raydal.data.named import NAMED
from raydal.machine import data_folder

DOMAINS, ROWS = ("mnist", "usps", "svhn"), 1500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name in DOMAINS:
        images, labels = NAMED[name](data_folder(None))
        rows = np.random.default_rng(0).permutation(len(images))[:ROWS]
        np.savez(folder / f"{name}.npz", X=images[rows], y=labels[rows])
    pairs = itertools.permutations(DOMAINS, 2)
    lines = (f"digits:{a}->{b},{a}.npz,{b}.npz\n" for a, b in pairs)
    (folder / "pairs.csv").write_text("name,source,target\n" + "".join(lines))


if __name__ == "__main__":
    main()
