"""The hand-set constants that steer the default of `adapt`, by topic, each with its reason.

They are conventions, chosen on the development pairs of docs/benchmarks.md and on planted shifts.
What a user may change is a setting instead, and limits on memory stand beside their code.
"""

from typing import Final

LABEL_SOME = "To check, label 50 rows with raydal sample"
GO_BY_INTERVAL = "Go by the accuracy interval"
"""The advice of a warning that only labels can settle."""


class Validity:
    """When a member's agreement with others is evidence."""

    ALIGNED_BELOW = 0.2
    """The score divergence at which a probe tells about three rows in four apart."""
    OVERLAP_BELOW = 0.02
    """The divergence at which it gets six in ten. Past it, an alignment is only approximate."""
    SEPARATED_FROM = 0.45
    """The one at which it tells nine in ten apart, too many for a shift in class priors."""
    INFORMATIVE_FROM = 5
    """A member's log-likelihood ratio over guessing, on held-out rows: 150 to 1."""
    COLLAPSED_BELOW = 0.05
    """Rows outside the commonest class, relative to the source: members this constant all agree."""
    POOR_MAP_BELOW = 0.8
    """The cosine of third moments below which even agreeing maps do not align the domains."""
    RARE_BELOW, RANKS_FROM = 0.25, 0.6
    """Accuracy says little of classes that are this rare, if their AUC is clear of a coin's."""
    NEAR_TIE = 0.05
    """Optima this close to the best score may change places in another sample."""


class SameColumns:
    """Whether the domains' columns mean the same, by the cosine of their correlations."""

    ALIKE_FROM = 0.4
    """Well below 1, since a real shift changes correlations too."""
    UNRELATED_BELOW = 0.15
    """Shuffled or rotated columns give about 0, within about 0.1."""
    FEWEST_COLUMNS = 6
    """They have 15 correlations, and the cosine of fewer is mostly chance."""
    STANDARD_ERRORS = 4
    """How far above noise a domain's correlations must be, so that noise rarely passes."""
    FEWEST_ROWS = 400
    """With fewer, a domain may lack clear correlations only because it is small."""


class SameUnits:
    """Whether the target's rows, unscaled, lie among the source's, by log distance ratios."""

    NEIGHBOURS = 5
    """Enough to steady a distance, and few enough to keep it local."""
    ALIKE_WITHIN = 0.05
    """A gap of 5% is within the noise of held-out source rows."""
    NEARER_BY = 0.7
    """A larger gap counts only if it is clearly less than the gap after standardising."""
    FAR_FROM = 0.4
    """Rows one and a half times as remote are elsewhere, however badly standardising does."""


class Dependence:
    """When the source's rows are said to depend on each other."""

    REPEATS_FROM = 0.05
    """The share of repeated rows below which a sampling term barely changes."""
    OVER_CHANCE = 20
    """Times as many as with each column shuffled. Related categories alone give several times."""
    SERIAL_FROM = 0.5
    """The correlation of neighbouring rows at which a series is worth a third of its rows."""
    FEWEST_COLUMNS = 3
    """With fewer, sorting by one of them would decide the median."""


class Series:
    """When the rows of `certify` are a series, and how it is then cut."""

    FEWEST_BLOCKS = 50
    """For a variance of their means."""
    CLIPPED_AT = 4.0
    """A squared step of two standard deviations."""
    STANDARD_ERRORS = 5.0
    """Up to a hundred signals are tested, at several lengths of block."""
    LEAST_EXCESS = 0.2
    """About what a correlation of 0.1 between neighbours gives, which no certificate would feel."""
    SORTED_FROM = 0.8
    """Nine steps in ten go the same way."""
    FADED_BELOW = 0.05
    """The correlation at which rows count as independent."""
    BLOCK = 10
    """A block's length in such lags: its ends then make little of it."""
    FEWEST_A_SPLIT = 3
    """With fewer blocks, the series is too short to show how long its memory is."""


class TwoSamples:
    """When two samples differ."""

    STANDARD_ERRORS = 4
    """The energy distance has a long tail: with one column, chance gets this far once in 100."""


class ClassPriors:
    """When the target is taken to have other class priors. Other units can look the same."""

    LEFT_UNEXPLAINED = 0.25
    """The part of the energy distance that may remain: the priors must be the main difference."""
    SEPARATE_CLASSES = 0.9
    """The source accuracy below which classes overlap, and fit almost any priors in some units."""
    AS_CONFIDENT_WITHIN = 0.03
    """Wrong units put rows between the classes, which lowers the mean confidence by more."""
    FALSE_ALARMS, UNRESOLVED = 0.002, 0.002
    """The level of the test of mean probabilities, and the gap that different models alone make."""
    RAREST = 0.02
    """No class falls below this part of its source prior, so that it can still be predicted."""
    DOUBTFUL_FROM = 0.1
    """The total variation from which other shares are a doubt: a floor can be off by as much."""


class Networks:
    """The members of the families with one network for both domains."""

    EPOCHS = 15
    """Small networks under one learning-rate cycle have converged by then."""
    TABLE_STEPS, IMAGE_STEPS = (400, 3000), (500, 1000)
    """The fewest steps let a small source converge, and the most bound a job's time."""
    MOST_DECAY, MOST_NOISE = 0.02, 1.5
    """Reached with as many columns as rows, which a network would otherwise memorise."""
    WARM_UP = 0.3
    """The share of steps before ADDA starts: aligning untrained features mixes the classes."""
    MANY_IMAGES, FEWER_MEMBERS = 20_000, 3
    """Three folds of so many measure the error well, and members differ mostly by their family."""


class Outliers:
    """How a column's extreme values are kept from dominating."""

    FROM = 4.0
    """Standard deviations past which inputs grow like a logarithm."""
    TAIL = 0.01
    """The share of wild cells at each end, such as 9999 for "unknown", that a scale withstands."""
    REACH = 1.0
    """Past the tails by the range between them, a value is wild. A normal one never gets there."""


class Transport:
    """The maps from the source's rows onto the target's."""

    SHRINKAGE = 1.0
    """Added to both covariances, in standard units, so that axes of little variance barely move."""
    MOST_AXES = 256
    """The linear map costs their cube, and further principal axes are mostly noise."""
    MOST_ANCHORS = 2000
    """Rows of each domain in the exact plan, whose cost grows faster than their square."""
    NEIGHBOURS = 20
    """A plan sends a row to an arbitrary one of its near equals, and their mean is smooth."""


class SelfTraining:
    """How pseudo-labels are made."""

    NEIGHBOURS = 8
    """Enough to outvote a stray label, and few enough to stay within a small class."""
    NEIGHBOUR_WEIGHT = 0.6
    """Over a half, so that unanimous neighbours overrule a row's own prediction."""
    SHARPENING = 2
    """The power of the probabilities. Without one, a round would only copy the last."""
    PULL = 0.5
    """Half-way to the first round's priors: no class takes over, and they can still move."""
    LINEAR_ROUNDS = 5
    """By then a linear model's pseudo-labels hardly change."""
    WEIGHT = 4
    """In the mixture. It learns from both domains, so it outweighs the three that it improves."""


class ExtraError:
    """The allowance for target rows that are far from the source's."""

    LEVELS = 3
    """Bins of distance. More would leave a small fold too few errors in each."""
    ANGLES_FROM = 20
    """With this many columns, angles tell neighbours better than distances."""
    MOST_TEMPERATURE = 4.0
    """The allowance lowers confidence, but must not flatten the probabilities altogether."""
    WARN_FROM = 0.04
    """Smaller allowances are within the noise of a fold's error."""


class Mixing:
    """The weights of a mixture of members, which minimise a smooth WOMP."""

    VOTE_TEMPERATURE, MAX_TEMPERATURE = 0.1, 0.01
    """They soften the argmax and the maximum: near the exact ones, but with a gradient."""
    PULL = 2
    """The weight of KL(weights ‖ prior). Without it the mixture copies the worst member."""
    SKILL_POWER = 4
    """Where domains overlap, a member with 5% less skill gets a fifth less prior weight."""


class Trees:
    """The boosted trees and the forest."""

    ROUNDS, FEWEST_ROUNDS = 100, 25
    """LightGBM's default for two classes, and fewer for more, which each need a tree a round."""
    TOTAL_RATE = 8
    """The learning rate times the rounds: a little under the usual 10, since the target differs."""
    FEWEST_LEAVES, LEAF_ROWS, BINS = 4, 20, 63
    """Leaves grow with the root of the rows. LightGBM's default leaf, and its advice for speed."""
    FEATURES_A_TREE, ROWS_A_TREE = 100, 30_000
    """Of a larger table each boosted tree sees a sample, which bounds its time."""
    IN_A_FOREST, MOST_LEAVES = 30, 1500
    """Five members make the usual 150 trees, and the leaves bound a run's size."""
    RAREST_VALUE, ROWS_FOR_MEDIAN = 0.005, 200
    """A feature that differs from its median more rarely could not fill a leaf."""
    MOST_CLASSES = 30
    """Both kinds cost in proportion to the classes, and past this a network takes their place."""


class Ridge:
    """The penalty of logistic regression."""

    UNPENALISED_FEATURES = 10
    """Up to here it is scikit-learn's default. It then grows, so that the logits do not."""


class Overlap:
    """The classifier of the domains, and when the source has rows like the target's."""

    ROUNDS, RATE, LEAVES, LEAF_ROWS = 25, 0.25, 8, 20
    """Small trees give smooth density ratios, and these rounds can still reach the largest."""
    BINS = 31
    """Coarse bins do not tell the domains apart by their rounding."""
    LARGEST_RATIO = 10
    """Where the target is this many times as dense, one source row would stand for too many."""
    MOST_OUTSIDE = 0.1
    """The share of such target rows up to which the domains overlap."""
    MOST_MOVED = 6
    """If more columns must go before the rest overlap, the shift is not confined to a few."""
    NEEDLESS_WITHIN = 0.15
    """Moved columns are left out if that costs no more of the skill, which a refit varies by."""
    MOST_UNSUPPORTED = 0.5
    """Past this share of the skill in moved columns, the member without them vouches for little."""


class Units:
    """When a column is taken to be in other units. Distances are in standard deviations."""

    SHAPE_WITHIN, SHAPE_ERRORS = 0.03, 2
    """The Wasserstein distance between its standardised shapes: rounding, and sampling noise."""
    OUT_OF_RANGE = 0.2
    """The share of values past the source's extremes, of which a selection has next to none."""
    WIDER, NARROWER = 1.25, 1 / 3
    """Ratios of deviations. A selection that keeps the shape is hardly wider, nor this narrow."""
    GROSS_FROM = 8
    """The ratio or offset that is believed even on few rows, or where all else has moved."""
    JOINT_WITHIN, JITTER = 0.005, 0.25
    """The energy distance that may remain between the rescaled columns, blurred by so much."""


class Diagnosis:
    """Which explanation of a shift is believed."""

    FEWEST_ROWS = 100
    """With fewer in a domain, no test can tell the explanations apart."""
    WIDE_FROM = 50
    """So many features rarely all move with the population: their instrument or protocol did."""
    ALIGNED_WITHIN = 0.01
    """The energy distance that rescaling may leave: that of a tenth of a deviation."""
    UNSUPPORTED_IF_ALIGNED, UNSUPPORTED = 0.2, 0.5
    """The skill in doubt after a batch effect: rows can be aligned, and their classes not."""


class Estimate:
    """How far off the accuracy estimate may be."""

    WITHIN = 0.06
    """What calibration lost between overlapping domains, on nine development pairs in ten."""
    UNCHECKED = 0.5
    """The share of the skill by which an estimate's range widens where overlap is not known."""


class Space:
    """The target's own units and principal axes."""

    MOST_ROWS, MOST_AXES = 2000, 64
    """Enough rows for so many axes, and more axes than a few labels can use."""
    MOST_COLUMNS = 1000
    """Up to here a table is learnt by its columns, which suit trees, and then by its components."""
    LEAST_VARIANCE = 0.01
    """Of the mean variance. It is added in each direction, so that rounding is no novelty."""


class Design:
    """How the rows to label are spread."""

    MOST_ROWS, AXES, STRATA = 10_000, 16, 256
    """They come from a random part of a large target. Finer strata than these add little."""
    PREDICTIONS = 1.4
    """With this scale, sure predictions of two classes vary as much as all features together."""


class FewLabels:
    """What is learnt from target labels, and how it is measured."""

    PENALTIES: Final = {"shares": (20.0, 1.0), "members": (2.0, 0.5), "linear": (2.0, 0.25)}
    """The precisions of each model's slopes and weights. At 2, ten labels can flip a slope."""
    ON_BIASES = 1.0
    """A class's odds are expected to change by a factor of about three."""
    TREES, SPLIT_AMONG = 60, 1 / 3
    """With few rows most columns are noise, so a split looks at more of them than is usual."""
    FOLDS = 10
    """Each fold's models then have nearly all of the labels, and are nearly the final one."""
    TEMPERING, PRIOR_OF_UNCHANGED = 0.3, 2
    """Held-out likelihoods are noisy: it takes a lead of 10 nats to get 20 times the weight."""
    FEWEST_COUNTED, DRAWN_FROM = 10, 0.8
    """So many drawn rows are a sample. Others hardly fill this much of the order's start."""
    FALSE_ALARMS = 0.001
    """The level at which labelled rows are called no random sample."""
    PLAUSIBLE_FROM = 0.1
    """The p-value above which the labels bear a member's source error out."""
    LEAST_VARIANCE_LEFT = 0.7
    """What the confidence leaves unexplained is itself estimated, and few rows flatter it."""
    PRIOR_ROWS = 10
    """What the model's own probabilities are worth beside the labels, for a class that has few."""


class Drift:
    """When new rows are unlike the target's."""

    UNFAMILIAR = 0.005
    """The share of the target's own rows that would be called so."""
    FEWEST_ROWS = 20
    """With fewer new rows, to see no drift means nothing."""
    MATTERS_FROM, FALSE_ALARMS = 0.1, 0.001
    """The gap in a distribution from which a figure can be off by points, and its test's level."""
