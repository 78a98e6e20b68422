"""The headline figures, with their time and memory. Run it on an otherwise idle machine."""

import argparse
from collections.abc import Iterator
from typing import Any

from measure import measure

from raydal.machine import data_folder

_CERTIFY = (
    "verdict",
    "dim",
    "bound",
    "column_bound",
    "projection_bound",
    "direction_bound",
    "margin",
)
_ADAPT = ("accuracy_floor", "accuracy_estimate", "oracle_accuracy")
_WINE, _PACS = "{data}/wine_quality/winequality", "{data}/PACS/pacs_64.tar.gz/PACS"
_ONCE = "certify mnist --whiten once"
COMMANDS = {
    "demo": "demo",
    "each": "certify mnist",
    "once": _ONCE,
    "million": f"{_ONCE} --set augment=1000000",
    "colored": "adapt colored-mnist:red colored-mnist:green --family map",
    "usps": "adapt mnist usps",
    "usps-adda": "adapt mnist usps --family cnn --family mlp",
    "wine": f"adapt {_WINE}-red.csv {_WINE}-white.csv --label quality",
    "pacs": f"adapt {_PACS}/photo {_PACS}/art_painting",
    "pacs-features": f"adapt {_PACS}/photo {_PACS}/art_painting --features resnet18.a1_in1k",
}


def _fields(record: dict[str, Any], names: tuple[str, ...]) -> str:
    values = {name: record[name] for name in names}
    return ", ".join(
        f"{k} {v:.3f}" if isinstance(v, float) else f"{k} {v}" for k, v in values.items()
    )


def figures(summary: dict[str, Any]) -> Iterator[str]:
    if "job" not in summary:
        for part in summary.values():
            yield from figures(part)
        return
    if summary["job"] == "certify":
        yield _fields(summary, _CERTIFY)
    else:
        yield from (_fields(family, ("name", *_ADAPT)) for family in summary["families"])
        yield _fields(summary, ("oracle_ece", "oracle_source_only_accuracy"))
    yield from (f"warning: {warning['code']}" for warning in summary["warnings"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(COMMANDS)}; all by default")
    parser.add_argument("--seeds", type=int, default=1, help="run seeds 0 to N - 1")
    flags = parser.parse_args()
    if unknown := set(flags.names) - set(COMMANDS):
        parser.error(f"there is no benchmark {unknown.pop()}")
    for name in flags.names or COMMANDS:
        for seed in range(flags.seeds):
            words = (word.format(data=data_folder(None)) for word in COMMANDS[name].split())
            run = measure(*words, "--seed", seed)
            print(f"raydal {COMMANDS[name]} --seed {seed}: {run.cost()}")
            print(*(f"    {line}" for line in figures(run.summary)), sep="\n", flush=True)


if __name__ == "__main__":
    main()
