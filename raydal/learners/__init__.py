"""Classical classifiers of tables: boosted trees, a forest and logistic regression."""

from raydal.learners.boosted import Boosted
from raydal.learners.forest import Forest
from raydal.learners.learner import Learner
from raydal.learners.logistic import Logistic

LEARNERS: dict[str, type[Learner]] = {kind.name: kind for kind in (Boosted, Forest, Logistic)}
