"""Every tuned constant of the `weighted` classifier. docs/accuracy.md says how they were chosen."""

import msgspec


class Hyperparameters(msgspec.Struct, frozen=True):
    # The vector. Scoring uses these too, so a change needs a new FEATURES_VERSION.
    pair_scale: float = 0.6  # relative to a word: pairs and 4-grams repeat what the words say
    ngram_scale: float = 0.5
    header_scale: float = 0.85
    norm_floor: float = 25.0  # added to the squared norm, so that a few words cannot decide

    # The fit
    alpha: float = 0.1  # the smoothing of the naive Bayes log-odds, for `alpha: auto`
    header_idf_power: float = 2.0  # a common header word names the site, a rare one the sender
    relation_scale: float = 0.12
    intercept_scale: float = 0.3
    pooling_scale: float = 0.05
    cost: float = 4.0  # the SVM's C
    reference_cost: float = 3.0  # the same, for the base model's reference mail
    reference_spam_gain: float = 0.8  # the margin that the reference spam is to gain where site mail predominates
    reference_ham_drop: float = 1.5  # the margin that the reference ham is to lose there
    max_correction_gain: float = 1.0  # a correction near the threshold is learned whole, an outlier in part

    # The calibration, in margins. The SVM aims for -1 on ham and +1 on spam.
    usual_threshold: float = 0.2  # for a budget of 0.1%; the base model is shifted to have it
    usual_threshold_weight: float = 6.0  # in ham messages above the threshold
    tail_fraction: float = 0.02  # of the site's ham: the threshold is extrapolated from this quantile
    margin_per_decade: float = 0.33  # what a tenth of the false-positive rate adds to the threshold
    small_sample_penalty: float = 1.5  # over the root of the ham count: the lowest threshold
    reject_above_threshold: float = 0.8
    reject_above_ham: float = 0.3
    suspect_margin: float = 0.7  # "ham" above this is left out of the fit
    span_penalties: tuple[float, ...] = (1.0, 2.0, 4.0)  # ascending; one is subtracted from the weight sum of a span
    span_tolerance: float = 0.03  # how far a lower span penalty may raise the threshold


HYPERPARAMETERS = Hyperparameters()
