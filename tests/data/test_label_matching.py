"""The core and the scikit-learn export each normalize labels, and must agree."""

from functools import reduce

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from weald._data.encoding import Encoding
from weald._export.sklearn_encoder import NORMALIZATION_STEPS

FRAGMENTS = [*"aAßẞİﬁé .,0(])\t\x1c\u00a0\u0301１\u2160", "ss", ".0", ".00", "1"]
LABELS = st.lists(st.sampled_from(FRAGMENTS), max_size=7).map("".join)


def normalize_label(label):
    return reduce(lambda value, step: step(value), NORMALIZATION_STEPS, label)


@given(LABELS, LABELS)
def test_core_matches_the_labels_that_have_one_normal_form(category, other):
    normal_form = normalize_label(category)
    labels = [other, normal_form, category.upper(), category.replace(".0", ""), category + " ."]
    encoded = Encoding("text", 0, (category,)).core.encode_labels(labels)
    assert (~np.isnan(encoded)).tolist() == [normalize_label(x) == normal_form for x in labels]
