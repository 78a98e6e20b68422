"""`assess` on sets in time order, for a model of the first periods and labels that come late."""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

import raydal

LAG, FIRST, FALL, METRICS = 2, 4, 0.05, ("auc", "accuracy")


def log_of(table: pd.DataFrame) -> pd.DataFrame:
    """The later periods' labels and scores, for boosted trees of the first quarter of them."""
    periods = np.unique(table.domain, return_inverse=True)[1]
    training = periods < (first := max(1, (periods.max() + 1) // 4))
    x = pd.get_dummies(table.drop(columns=["domain", "label"])).astype(float)
    x = x.loc[:, x[training].nunique() > 1]
    model = HistGradientBoostingClassifier(random_state=0).fit(x[training], table.label[training])
    later = ~training & table.label.isin(model.classes_)
    log = pd.DataFrame(model.predict_proba(x[later])).add_prefix("p_")
    labels = np.searchsorted(model.classes_, table.label[later])
    return log.assign(period=periods[later] - first, label=labels)


def true_value(rows: pd.DataFrame, metric: str) -> float:
    p = rows.filter(like="p_").to_numpy()
    if metric == "accuracy":
        return float((p.argmax(1) == rows.label).mean())
    return float(np.mean([roc_auc_score(rows.label == n, p[:, n]) for n in rows.label.unique()]))


def assessed(log: pd.DataFrame, metric: str, lag: int = LAG):
    """The record of the last period, with the labels of the last `lag` periods hidden."""
    hidden = log.assign(label=log.label.where(log.period <= log.period.max() - lag))
    scores = list(log.filter(like="p_"))
    return raydal.assess(hidden, score=scores, time="period", metric=metric).domains[-1]


def by_cbpe(log: pd.DataFrame, python: str) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        log.to_csv(path := Path(folder, "log.csv"), index=False)
        command = [python, Path(__file__).with_name("cbpe.py"), path, str(FIRST), str(LAG)]
        quiet = os.environ | {"NML_DISABLE_USAGE_LOGGING": "1"}
        return json.loads(subprocess.check_output(command, env=quiet).splitlines()[-1])


def estimates(log: pd.DataFrame, python: str | None) -> Iterator[dict]:
    peers = by_cbpe(log, python) if python else {}
    rng = np.random.default_rng(0)
    for period in range(FIRST, log.period.max() + 1):
        rows = log[log.period == period]
        for metric in METRICS:
            found, true = assessed(log[log.period <= period], metric), true_value(rows, metric)
            resampled = [rows.sample(frac=1, replace=True, random_state=rng) for _ in range(10)]
            yield {
                "metric": metric,
                "error": abs(found.estimate - true),
                **{k: abs(v[metric] - true) for k, v in peers.get(str(period), {}).items()},
                "sampling": np.mean([abs(true_value(each, metric) - true) for each in resampled]),
                "last": abs(true_value(log[log.period == period - LAG], metric) - true),
                "holds": found.low <= true <= found.high,
                "width": found.high - found.low,
            }


def alerts(log: pd.DataFrame, trials: int) -> Iterator[dict]:
    """The rows are dealt anew to ten periods of the usual size, and the last is left or spoilt."""
    size = min(int(log.groupby("period").size().median()), len(log) // 10)
    p = log.filter(like="p_").to_numpy()
    for metric in METRICS:
        usual, rng = true_value(log, metric), np.random.default_rng(0)
        # Rows of middling rank are hard to rank, and those of low confidence hard to label.
        binary = metric == "auc" and p.shape[1] == 2
        ease = pd.Series(abs(log.p_1.rank(pct=True) - 0.5) if binary else p.max(1)).rank(pct=True)

        def harder(strength: float, rows: int, ease=ease, rng=rng) -> pd.DataFrame:
            chances = np.exp(-strength * ease.to_numpy())
            return log.iloc[rng.choice(len(log), rows, p=chances / chances.sum())]

        def mislabelled(share: float, rows: int, rng=rng, classes=p.shape[1]) -> pd.DataFrame:
            some = log.iloc[rng.choice(len(log), rows)]
            others = (some.label + rng.integers(1, classes, rows)) % classes
            return some.assign(label=np.where(rng.random(rows) < share, others, some.label))

        def strength(spoil, most: float, metric=metric, usual=usual) -> float:
            low, high = 0.0, most
            for _ in range(10):
                middle = (low + high) / 2
                enough = true_value(spoil(middle, 30_000), metric) < usual - FALL
                low, high = (low, middle) if enough else (middle, high)
            return high

        visible, hidden = strength(harder, 30), strength(mislabelled, 1)
        for _ in range(trials):
            past = log.sample(9 * size, random_state=rng).assign(period=np.arange(9 * size) // size)

            def alert(last: pd.DataFrame, lag: int, past=past, metric=metric) -> bool:
                return assessed(pd.concat([past, last.assign(period=9)]), metric, lag).alert

            yield {
                "metric": metric,
                "unchanged": alert(harder(0, size), LAG),
                "unchanged, labelled": alert(harder(0, size), 0),
                "fall in the scores": alert(harder(visible, size), LAG),
                "hidden fall, labelled": alert(mislabelled(hidden, size), 0),
            }


def shown(rows: list[dict]) -> pd.DataFrame:
    by_set = 100 * pd.DataFrame(rows).groupby(["metric", "set"]).mean()
    print(
        by_set.round(1).to_string(), by_set.groupby("metric").mean().round(2).to_string(), sep="\n"
    )
    return by_set


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, help="a sets.csv")
    parser.add_argument("--nannyml", help="the Python of an environment that has NannyML")
    parser.add_argument("--trials", type=int, default=20, help="of each kind of alert, on each set")
    flags = parser.parse_args()
    listed = pd.read_csv(flags.sets).query("task == 'classification' and ordered == 'yes'").name
    paths = {name: flags.sets.parent / "classification" / f"{name}.csv.gz" for name in listed}
    logs = {name: log_of(pd.read_csv(path, dtype={"domain": str})) for name, path in paths.items()}
    logs = {name: log for name, log in logs.items() if log.period.max() >= FIRST}

    rows = [
        each | {"set": name} for name, log in logs.items() for each in estimates(log, flags.nannyml)
    ]
    coverage = shown(rows).holds.groupby("metric").mean() / 100
    for metric, own in pd.DataFrame(rows).groupby("metric"):
        weights = 1 / own.groupby("set")["last"].transform("size")
        half = np.quantile(
            own["last"], min(1, coverage[metric]), weights=weights, method="inverted_cdf"
        )
        print(f"{metric}: a range of that coverage around the last value is {200 * half:.1f} wide")
    if flags.trials:
        shown(
            [
                each | {"set": name}
                for name, log in logs.items()
                for each in alerts(log, flags.trials)
            ]
        )


if __name__ == "__main__":
    main()
