"""The hand-set constants that steer the default of `adapt`, by topic, each with its reason.

They are conventions, chosen on the development pairs of docs/benchmarks.md and on planted shifts.
What a user may change is a setting instead, and limits on memory stand beside their code.
"""

CONFIDENCE = 0.95
"""The level of every floor and interval, as is usual."""
FOLDS = 5
"""Every source row is held out once, while each member still trains on four fifths."""


class Validity:
    """When a member's agreement with others is evidence."""

    ALIGNED_BELOW = 0.2
    """The score divergence at which a probe tells about three rows in four apart."""
    SEPARATED_FROM = 0.45
    """That at which it tells nine in ten apart, too many for a shift in class priors."""
    COLLAPSED_BELOW = 0.05
    """Rows outside the commonest class, relative to the source: members this constant all agree."""
    POOR_MAP_BELOW = 0.8
    """The cosine of third moments below which even agreeing maps do not align the domains."""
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


class TwoSamples:
    """When two samples differ."""

    STANDARD_ERRORS = 4
    """The energy distance has a long tail: with one column, chance gets this far once in 100."""


class ClassPriors:
    """When the target is taken to have other class priors. Other units can look the same."""

    FOLDS = 3
    """The confusion matrix needs held-out predictions, and all adapting families wait for it."""
    LEFT_UNEXPLAINED = 0.25
    """The part of the energy distance that may remain: the priors must be the main difference."""
    SEPARATE_CLASSES = 0.9
    """The source accuracy below which classes overlap, and fit almost any priors in some units."""
    AS_CONFIDENT_WITHIN = 0.03
    """Wrong units put rows between the classes, which lowers the mean confidence by more."""
    NEGLIGIBLE = 0.05
    """The total variation up to which chance differences are ignored: weights cost rows too."""
    RAREST = 0.02
    """No class falls below this part of its source prior, so that it can still be predicted."""
    WARN_FROM = 0.1
    """The total variation from which a user is warned, since the floor can be off by as much."""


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
    """The weight of KL(weights ‖ equal). Without it the mixture copies the worst member."""
