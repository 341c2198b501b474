"""Measure the effect of class weights on predictions, and of a noise column on accuracy."""

import argparse

import numpy as np
import pandas as pd
from harness import print_header, print_row, run_parts
from sklearn import ensemble
from sklearn.datasets import make_friedman1

import weald

SEEDS = range(10, 15)


def benchmark_class_weights(_: argparse.Namespace) -> None:
    columns = ["`class_weight`", "Mean probability", "Fraction predicted positive"]
    print_header("Class weights: weald / scikit-learn", columns)
    for class_weight in None, {0: 1, 1: 2}, "balanced", {0: 1, 1: 100}:
        results = np.zeros((2, 2))
        for seed in SEEDS:
            rng = np.random.default_rng(seed)
            X, X_test = rng.random((1500, 3)), rng.random((3000, 3))
            y = (rng.random(1500) < 0.03 + 0.25 * X[:, 0]).astype(int)
            for index, library in enumerate([weald, ensemble]):
                forest = library.RandomForestClassifier(
                    500, class_weight=class_weight, random_state=seed, n_jobs=-1
                )
                probabilities = forest.fit(X, y).predict_proba(X_test)[:, 1]
                results[:, index] += probabilities.mean(), np.mean(probabilities > 0.5)
        print_row(class_weight, *(f"{a:.3f} / {b:.3f}" for a, b in results / len(SEEDS)))


def benchmark_noise_columns(_: argparse.Namespace) -> None:
    columns = ["Added column", "`RandomForestRegressor`", "`AutoForestRegressor`"]
    print_header("Test R² with a noise column", columns)
    for category_count in None, 20, 400, 1000, 4000:
        scores = []
        for seed in SEEDS:
            rng = np.random.default_rng(seed)
            X, y = make_friedman1(4000, 8, noise=2, random_state=seed)
            noise = (
                rng.random(4000)
                if category_count is None
                else rng.integers(category_count, size=4000)
            )
            table = pd.DataFrame(X).add_prefix("x").assign(noise=noise)
            params = {"categorical_features": category_count and ["noise"], "random_state": seed}
            models = weald.RandomForestRegressor(**params), weald.AutoForestRegressor(**params)
            train, test = (table[:2000], y[:2000]), (table[2000:], y[2000:])
            scores.append([model.fit(*train).score(*test) for model in models])
        name = "Continuous" if category_count is None else f"{category_count:,} categories"
        print_row(name, *np.mean(scores, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    run_parts(parser, weights=benchmark_class_weights, categories=benchmark_noise_columns)


if __name__ == "__main__":
    main()
