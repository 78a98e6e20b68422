"""Print the list of 31 academic pairs, for `raydal benchmark`.

RAYDAL_DATA must hold office_caltech10_surf/, amazon_reviews_400/ and gas_sensor_drift/.
"""

import argparse
import csv
import itertools
import os
import sys
from pathlib import Path

OFFICE = ("amazon", "Caltech10", "dslr", "webcam")
REVIEWS = ("books", "dvd", "elec", "kitchen")
LATER_BATCHES = [f"batch{number}" for number in (2, 3, 4, 5, 6, 8, 9)]
PAIRS = [
    *itertools.permutations(OFFICE, 2),
    *itertools.permutations(REVIEWS, 2),
    *(("batch1", batch) for batch in LATER_BATCHES),
]
OTHER_GAS_PAIRS = [
    pair
    for neighbours in itertools.pairwise([*LATER_BATCHES, LATER_BATCHES[0]])
    for pair in itertools.permutations(neighbours)
]
"""Each later batch with the next, and the last with the first of them, in both directions."""


def data_set(name: str) -> str:
    if name in OFFICE:
        return "office_caltech"
    return "amazon_reviews" if name in REVIEWS else "gas_sensors"


def path(name: str) -> Path:
    file = f"gas_sensor_drift/{name}.dat"
    if name in OFFICE:
        file = f"office_caltech10_surf/{name}_SURF_L10.mat"
    elif name in REVIEWS:
        file = f"amazon_reviews_400/{name}_400.mat"
    return Path(os.environ["RAYDAL_DATA"], file).absolute()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--other-gas",
        action="store_true",
        help="print instead 14 pairs of neighbouring gas batches, without batch 1",
    )
    rows = [
        (f"{data_set(source)}:{source}->{target}", path(source), path(target))
        for source, target in (OTHER_GAS_PAIRS if parser.parse_args().other_gas else PAIRS)
    ]
    csv.writer(sys.stdout).writerows([("name", "source", "target"), *rows])
