"""NannyML's CBPE on the logs that `monitoring.py` writes. It needs an environment of its own."""

import json
import sys
import warnings

import nannyml
import pandas as pd


def main() -> None:
    """For each period, print the estimates from all labels that are in, and from the first ones."""
    warnings.simplefilter("ignore")
    log, first, lag = pd.read_csv(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    scores = {int(name[2:]): name for name in log if name.startswith("p_")}
    log["predicted"] = log[list(scores.values())].to_numpy().argmax(1)

    def estimates(period: int, last_labelled: int) -> dict[str, float]:
        fitted = nannyml.CBPE(
            y_pred_proba="p_1" if len(scores) == 2 else scores,
            y_pred="predicted",
            y_true="label",
            metrics=["roc_auc", "accuracy"],
            chunk_number=1,
            problem_type=f"classification_{'binary' if len(scores) == 2 else 'multiclass'}",
        ).fit(log[log.period <= last_labelled].reset_index(drop=True))
        rows = log[log.period == period].drop(columns="label").reset_index(drop=True)
        found = fitted.estimate(rows).filter(period="analysis").to_df().iloc[0]
        return {"auc": found["roc_auc", "value"], "accuracy": found["accuracy", "value"]}

    periods = range(first, log.period.max() + 1)
    found = {
        p: {"cbpe": estimates(p, p - lag), "cbpe_once": estimates(p, first - lag)} for p in periods
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main()
