"""The result of `tune` in words."""

from raydal import Certificate, Tuning
from raydal.cli.terminal import ending, say, table
from raydal.reports.words import tune as words


def tuning(result: Tuning) -> None:
    title = f"Best of {len(result.trials)} trials of {result.tuned}: {words.best(result) or 'none'}"
    say(title, "bold", gap=False)
    say(words.score(result), gap=False)
    table(*words.trials(result))
    for place, remark in enumerate(words.remarks(result)):
        say(remark, gap=not place)
    if result.best_run and result.folder:
        path = result.folder / result.best_run
        if isinstance(run := result.run(), Certificate):
            say(f"With these settings the verdict on all rows is {run.verdict}: see {path}")
        else:
            say(f"The best trial is an ordinary run, which raydal predict opens: {path}")
    ending(result)
