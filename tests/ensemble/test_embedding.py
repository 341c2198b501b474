"""`RandomTreesEmbedding` one-hot encodes the leaves of trees with random splits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble
from sklearn.preprocessing import OneHotEncoder
from step_data import NOISE, K, X

import weald


def make_embedding(**params):
    return weald.RandomTreesEmbedding(**{"n_estimators": 10, "random_state": 0} | params)


def test_columns_are_the_one_hot_encoded_leaves():
    table = pd.DataFrame({"k": np.where(K == 3, np.nan, K), "text": np.array([*"abc"])[K % 3]})
    model = make_embedding()
    actual, leaves = model.fit_transform(table), model.apply(table)
    encoder = OneHotEncoder().fit(leaves)
    assert (actual != encoder.transform(leaves)).nnz == 0
    assert (actual != model.one_hot_encoder_.transform(leaves)).nnz == 0
    names = encoder.get_feature_names_out([f"randomtreesembedding_{i}" for i in range(10)])
    assert_array_equal(model.get_feature_names_out(), names)
    assert model.transform(table[:0]).shape == (0, len(names))
    model.set_params(sparse_output=False).set_output(transform="pandas")
    assert_array_equal(model.transform(table[["text", "k"]])[names], actual.toarray())


def test_kernel_matches_scikit_learn():
    actual, expected = (
        library.RandomTreesEmbedding(400, max_depth=3, random_state=0).fit_transform(NOISE[:40])
        for library in (weald, ensemble)
    )
    assert np.abs((actual @ actual.T - expected @ expected.T).toarray()).mean() / 400 < 0.04


@pytest.mark.parametrize("convert", [sparse.csr_array, lambda X: X * 2.0**-40], ids=["csr", "tiny"])
def test_storage_and_scale_do_not_matter(convert):
    assert (
        make_embedding().fit_transform(convert(X)) != make_embedding().fit_transform(X)
    ).nnz == 0


def test_rows_of_zero_weight_are_dropped():
    weighted = make_embedding().fit(X, sample_weight=3.0 * (K > 9))
    assert_allclose(weighted.apply(X), make_embedding().fit(X[K > 9]).apply(X))


def test_warm_start_without_a_seed_keeps_the_trees():
    model = make_embedding(random_state=None, warm_start=True)
    before = model.fit(X).apply(X)
    after = model.set_params(n_estimators=12).fit(X).apply(X)
    assert_array_equal(after[:, :-2], before)
