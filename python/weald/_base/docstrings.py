"""Parameter descriptions that are written once and added to each estimator's docstring."""

import inspect
import re

#: Each parameter's name and indented description, in the order in which they are documented.
_PARAMETER_TEXT = """
n_estimators
    The number of trees in the forest.
horizon
    The time at which the outcome is measured, as a number or a duration. It must be set, to a time
    that rows of every kind can reach uncensored.
target
    The outcome. "restricted_mean" is the minimum of the event time and ``horizon``.
    "survival_probability" is 1 if the event is later than ``horizon``, and 0 otherwise.
criterion
    The function that measures the quality of a split. In a generalized random forest, "het"
    maximizes the heterogeneity of the children's estimates, and "mse" minimizes the squared error
    of the children's local fits.
variance_power
    With ``criterion="tweedie"``, the power of the mean to which the variance is proportional. It
    is between 1 and 2, and None means 1.5.
split_quantiles
    With ``criterion="quantile"``, the quantiles at which a node's outcomes are binned into the
    classes that its split separates.
splitter
    The strategy that chooses a split for each candidate feature. "best" searches for the best
    split, and "random" draws one at random, as extra-trees do.
max_depth
    The maximum depth of a tree. If None, the depth is unlimited.
min_samples_split
    The minimum number of rows required to split a node. A float is a fraction of the training
    rows, rounded up. A row counts once, however often the bootstrap drew it.
min_samples_leaf
    The minimum number of rows required in a leaf. A float is a fraction of the training rows,
    rounded up. A row counts once, however often the bootstrap drew it.
min_weight_fraction_leaf
    The minimum fraction of a tree's total sample weight required in a leaf.
max_features
    The number of candidate features drawn at each node. A float is a fraction of ``n_features``.
    "sqrt" and "log2" are those functions of ``n_features``, and None is all features. "poisson"
    draws the number from a Poisson distribution with a mean of
    ``min(ceil(sqrt(n_features)) + 20, n_features)``.
max_leaf_nodes
    The maximum number of leaves in a tree, which is then grown best-first. If None, the number
    is unlimited.
max_bins
    The number of quantile bins between which a numeric feature may be split. If None, every
    threshold is tried. Fewer bins make the search faster, but no longer exact.
min_impurity_decrease
    The minimum decrease in impurity required to split a node. The decrease is weighted by the
    node's fraction of the tree's total sample weight.
ccp_alpha
    The complexity parameter of minimal cost-complexity pruning. A subtree is pruned unless it
    decreases the weighted impurity by this much per additional leaf. 0 disables pruning.
prune
    The rule that selects ``ccp_alpha`` by cross-validation. "min" selects the subtree with the
    lowest error, and "1se" the smallest subtree within one standard error of that. If None,
    ``ccp_alpha`` is used as passed.
prune_folds
    The number of cross-validation folds for ``prune``.
scoring
    The score that ``prune`` maximizes: the name of a scikit-learn scorer, or a result of
    ``make_scorer``. If None, a classifier minimizes the Brier score, and a regressor the loss of
    its ``criterion``.
monotonic_cst
    The monotonic constraint on each feature: 1 for increasing, -1 for decreasing and 0 for none.
    It is an array with an entry per feature, or a dict by column label or index. In binary
    classification, it constrains the probability of the second class. In a `QuantileForest`, it
    constrains every quantile.
min_balance
    The minimum fraction of a node's rows required in each of its children.
min_samples_arm
    The minimum number of rows required in a child on each side of its parent's mean treatment.
    `InstrumentalForest` uses the instrument instead of the treatment.
min_eigenvalue
    The minimum eigenvalue required of a child's Jacobian, relative to that of the root.
bootstrap
    Whether each tree draws its rows, or clusters, with replacement.
max_samples
    The number of rows, or clusters, that each tree draws. A float is a fraction of their total
    number. None is 1.0, or 0.5 if ``group_size`` is 2 or more.
group_size
    The number of trees that draw their samples from the same random half of the rows. Standard
    errors need 2 or more. ``n_estimators`` is rounded up to a multiple of it.
honest
    Whether each tree chooses its splits on one part of its sample, and estimates its leaf values
    on the other part.
honest_fraction
    The fraction of an honest tree's sample that is used to choose its splits.
honest_prune
    The leaves to prune from an honest tree. "empty" prunes those that have no estimation rows.
    "degenerate" also prunes those whose estimation rows violate the constraints on a child, such
    as ``min_samples_leaf``. None disables pruning.
n_relevant
    The number of leading parameters that are of interest. The others are nuisance parameters,
    which are not reported. If None, all parameters are of interest.
linear_features
    The numeric columns of the local regressions, as labels, indices or a boolean mask. If None,
    these are all numeric columns or, if there are over 32, the 32 most important ones.
penalty
    The ridge penalty of each slope, relative to its feature's mean squared distance from the
    predicted row. "oob" selects the penalty that has the lowest out-of-bag squared error.
comparison
    The units that a treated cohort is compared with: all that are "not_yet_treated" in both
    periods, or only those that are "never_treated".
anticipation
    The number of periods before its adoption in which a treatment may already have an effect.
event_window
    The first and last event time to estimate, in periods since adoption. Averages then omit the
    treated rows beyond it. If None, every event time is estimated.
fit_intercept
    Whether each local regression has an intercept.
model_y
    The nuisance model whose predictions are subtracted from the outcome. "auto" uses out-of-bag
    predictions of a forest. A scikit-learn estimator is cross-fitted, unless it is a
    ``FrozenEstimator``. If None, the outcome is not residualized.
model_t
    The nuisance model for the treatment. It takes the same values as ``model_y``.
model_z
    The nuisance model for the instrument. It takes the same values as ``model_y``.
baseline
    The arm of a text or categorical treatment that the other arms are compared with. If None,
    unordered text must have exactly one conventional control label, such as "control" or
    "placebo", which is then the baseline. Any other categorical treatment uses its first category.
refine
    Whether to stack the nuisance and effect forests with a linear model and gradient-boosted
    trees, and to widen the confidence intervals to allow for bias. If False, the estimator is the
    published generalized random forest.
sparse_output
    Whether ``transform`` returns a sparse matrix. Otherwise it returns an array.
oob_score
    Whether to compute out-of-bag predictions and their score. "auto" computes them whenever the
    trees have out-of-bag rows. A callable is used as the metric, as ``metric(y_true, y_pred)``.
warm_start
    Whether ``fit`` keeps the trees of the previous fit, and adds trees up to ``n_estimators``.
    ``X`` and ``y`` must be the same as before.
voting
    How trees are combined. "soft" averages their class probabilities, and "hard" averages their
    votes for the most probable class.
vote_power
    Each tree's vote is weighted by its out-of-bag accuracy raised to this power, from 0 to 500.
    "oob" selects the power that has the lowest out-of-bag Brier score.
class_weight
    A dict from class label to weight, or a list with such a dict for each output. "balanced"
    gives every class the same total weight, and "balanced_subsample" does so within each tree's
    sample. The weights multiply ``sample_weight``.
categorical_features
    Additional columns to treat as unordered categories, as labels, indices or a boolean mask.
    Text columns and columns with a categorical dtype are detected automatically, so "from_dtype"
    is equivalent to None.
random_state
    The seed or generator for all random draws. An integer gives the same trees on any machine
    and for any ``n_jobs``.
n_jobs
    The number of threads. -1 uses all CPUs that are available to the process. None means 1,
    except in a ``joblib.parallel_config`` context.
progress
    Whether to show a progress bar. "auto" shows one in a terminal or notebook, once a call has
    run for 2 seconds.
verbose
    A positive value is equivalent to ``progress=True``.
"""
_ENTRY = re.compile(r"^(\w+)((?:\n .+)+)", re.MULTILINE)
_DESCRIPTIONS = dict(_ENTRY.findall(_PARAMETER_TEXT))


def document_parameters[T: type](estimator: T) -> T:
    """Append a numpydoc Parameters section, with the types and defaults of the signature.

    An estimator's own ``_parameter_text`` comes first, and overrides the shared descriptions.
    """
    overrides = dict(_ENTRY.findall(getattr(estimator, "_parameter_text", "")))
    descriptions = overrides | _DESCRIPTIONS | overrides
    lines = [inspect.cleandoc(estimator.__doc__ or ""), "", "Parameters", "----------"]
    parameters = inspect.signature(estimator).parameters
    if undocumented := parameters.keys() - descriptions.keys():
        raise LookupError(f"{estimator.__name__} has no description of {sorted(undocumented)}")
    for name in sorted(parameters, key=list(descriptions).index):
        type_name = inspect.formatannotation(parameters[name].annotation)
        default = parameters[name].default
        lines.append(f"{name} : {type_name}, default={default!r}{descriptions[name]}")
    estimator.__doc__ = "\n".join(lines)
    return estimator
