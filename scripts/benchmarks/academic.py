"""Print the list of 31 academic pairs, for `raydal benchmark`.

RAYDAL_DATA must hold office_caltech10_surf/, amazon_reviews_400/ and gas_sensor_drift/.
"""

import csv
import itertools
import os
import sys
from pathlib import Path

OFFICE = ("amazon", "Caltech10", "dslr", "webcam")
REVIEWS = ("books", "dvd", "elec", "kitchen")
PAIRS = [
    *itertools.permutations(OFFICE, 2),
    *itertools.permutations(REVIEWS, 2),
    *(("batch1", f"batch{number}") for number in (2, 3, 4, 5, 6, 8, 9)),
]


def path(name: str) -> Path:
    file = f"gas_sensor_drift/{name}.dat"
    if name in OFFICE:
        file = f"office_caltech10_surf/{name}_SURF_L10.mat"
    elif name in REVIEWS:
        file = f"amazon_reviews_400/{name}_400.mat"
    return Path(os.environ["RAYDAL_DATA"], file).absolute()


if __name__ == "__main__":
    rows = [(f"{source}->{target}", path(source), path(target)) for source, target in PAIRS]
    csv.writer(sys.stdout).writerows([("name", "source", "target"), *rows])
