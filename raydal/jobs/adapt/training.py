"""Train the chosen families, in as few waves of units as their needs allow."""

from torch import Tensor

from raydal.adaptation.members import Members
from raydal.cluster.units import arithmetic
from raydal.jobs.adapt import unmatched
from raydal.jobs.adapt.choice import Choice
from raydal.jobs.adapt.matched import BASELINE, Matched
from raydal.jobs.panel import Panel
from raydal.jobs.runner import Runner


def train(chosen: Choice, matched: Matched, runner: Runner) -> tuple[list[Panel], Tensor | None]:
    """The panels, and the source-only probabilities, with or without target labels to judge."""
    problem, settings = matched.problem, matched.settings
    families = [unmatched.family(name, problem, settings) for name in chosen.unmatched]
    adapting = [name for name in chosen.matched if name != BASELINE]
    first = {}
    if adapting and not problem.images:
        first["shares"] = [matched.class_weights_unit()]
    if problem.match:
        first[BASELINE] = matched.units(BASELINE)[: None if BASELINE in chosen.matched else 1]
    results = runner.wave(first | {family.name: family.units(runner) for family in families})
    if "shares" in results:
        matched.class_weights = results["shares"][0]["weights"]
    # The last families take longest, and should not leave one worker to finish alone.
    results |= runner.wave({name: matched.units(name) for name in reversed(adapting)})

    ensembles = [family.gather(results[family.name], runner) for family in families]
    usable = [ensemble for ensemble in ensembles if ensemble.jury.kept.any()]
    trained = runner.wave({each.family: [each.womp_unit(settings)] for each in usable})
    with arithmetic(settings.threads):
        panels = [each.panel(trained.get(each.family, [None])[0], settings) for each in ensembles]
        if chosen.matched:
            members = {name: results[name] for name in chosen.matched}
            panels.insert(0, matched.panel(members, chosen.doubt))
    baseline = Members.of(results[BASELINE]).probabilities.mean(0) if problem.match else None
    return panels, baseline if baseline is not None and baseline.isfinite().all() else None
