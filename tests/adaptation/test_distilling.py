"""The WOMP-trained network."""

import numpy as np
import pytest
import torch
from evaluate.by_hand import restart
from samples import streams

from raydal.adaptation.distilling import Distillation, WompNetwork
from raydal.adaptation.preparation import prepare
from raydal.data.rows import make_rows
from raydal.evaluate.worst_case import WorstCaseSet
from raydal.families.choice import BUILT_IN
from raydal.families.settings import AdaptSettings
from raydal.nn.classifier import train_womp
from raydal.nn.settings import WompSettings


def test_womp_training_hedges_against_the_worst_member_and_not_the_majority():
    x = torch.tensor([[1.0], [-1.0]])
    agree, dissent = torch.tensor([[1.0, 0], [1, 0]]), torch.tensor([[1.0, 0], [0, 1]])
    settings = WompSettings(steps=1500, batch=64, width=16, lr=1e-2, anneal=True)
    network = train_womp(x, torch.stack([agree, agree, agree, dissent]), settings, streams(1)[0])
    expected = torch.tensor([[1, 0], [0.5, 0.5]])
    torch.testing.assert_close(network(x[None])[0].softmax(1), expected, atol=0.03, rtol=0)


def test_witnesses_lower_the_confidence_that_members_agreeing_by_chance_would_give():
    rng = np.random.default_rng(0)
    probabilities = np.eye(10)[rng.integers(10, size=(16, 3000))] * 0.99 + 0.001
    members = [restart(str(number), outputs=each) for number, each in enumerate(probabilities)]
    rows = make_rows("rows", rng.normal(size=(3000, 2)), np.arange(3000) % 10)
    vote = probabilities[:8].mean(0)

    def confidence(calibrate):
        problem = prepare(
            rows, rows, AdaptSettings().changed({"womp.calibrate": calibrate})
        ).problem
        worst = WorstCaseSet.of_restarts(members, problem.context)
        distillation = Distillation(BUILT_IN["map"], problem.as_given(), worst, problem)
        outputs = distillation.components([WompNetwork(vote, {})])["0"].outputs
        np.testing.assert_allclose(vote[np.arange(3000), outputs.argmax(1)], vote.max(1))
        return outputs.max(1).mean()

    # Any guess at labels that were drawn by lot is right one time in ten.
    assert confidence(False) > 0.25
    assert confidence(True) == pytest.approx(0.1, abs=0.02)
