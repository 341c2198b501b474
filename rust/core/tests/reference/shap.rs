//! SHAP values are compared with Shapley's formula, by enumerating every subset of the features.

use ndarray::{Array1, Array2, s};
use proptest::prelude::*;
use weald::explain::{compute_node_table, compute_shap_values};
use weald::{BoostingParams, ExecutionContext, Table, TreeModel};

use crate::support::case::{Case, generate_cases};
use crate::support::criterion::ImpurityCriterion;
use crate::support::tree::ReferenceTree;
use crate::support::{assert_all_close, create_seeded_config};

/// A tree with the value and the *cover*, the total sample weight, of each node.
struct CoveredTree {
    tree: ReferenceTree,
    values: Array2<f64>,
    covers: Vec<f64>,
}

impl CoveredTree {
    fn new(case: &Case, model: &dyn TreeModel, tree_index: usize) -> Self {
        let tree = ReferenceTree::new(&case.x, model, tree_index);
        let sample = ImpurityCriterion::new(case, model, tree_index);
        let covers =
            tree.route_rows(&sample.rows).iter().map(|rows| sample.sum_weights(rows)).collect();
        Self { tree, values: compute_node_table(model, tree_index).unwrap().values, covers }
    }

    /// Returns the expected prediction below `node` if only the features of `row` that are in the
    /// bit mask `subset` are known. Splits on other features average their children by cover.
    fn compute_expectation(&self, node: usize, row: usize, subset: usize) -> Array1<f64> {
        match self.tree.get_split(node) {
            None => self.values.row(node).to_owned(),
            Some((feature, _)) if subset >> feature & 1 == 1 => {
                self.compute_expectation(self.tree.find_child(node, row), row, subset)
            }
            Some((_, children)) => {
                let [left, right] = children
                    .map(|child| self.compute_expectation(child, row, subset) * self.covers[child]);
                (left + right) / self.covers[node]
            }
        }
    }
}

fn compute_factorial(n: usize) -> f64 {
    (1..=n).product::<usize>() as f64
}

fn assert_exact_shap_values(case: &Case, model: &dyn TreeModel) {
    let (context, table) = (ExecutionContext::default(), Table::from(case.x.view()));
    let actual = compute_shap_values(model, &table, &context).unwrap();
    let (feature_count, tree_count) = (case.x.ncols(), model.ensemble().trees().len());
    let trees: Vec<_> = (0..tree_count).map(|index| CoveredTree::new(case, model, index)).collect();
    // This stride reaches different SIMD lanes, and starts in the last, partial vector.
    for row in (0..case.x.nrows()).rev().step_by(11) {
        let expectations: Vec<Array1<f64>> = (0..1 << feature_count)
            .map(|subset| {
                let terms = trees.iter().map(|tree| tree.compute_expectation(0, row, subset));
                terms.reduce(|a, b| a + b).unwrap() / tree_count as f64
            })
            .collect();
        assert_all_close(&actual.base_values, &expectations[0]);
        for feature in 0..feature_count {
            let mut expected = Array1::zeros(model.output_count());
            for subset in (0..expectations.len()).filter(|subset| subset >> feature & 1 == 0) {
                let size = subset.count_ones() as usize;
                let weight = compute_factorial(size) * compute_factorial(feature_count - size - 1)
                    / compute_factorial(feature_count);
                expected.scaled_add(
                    weight,
                    &(&expectations[subset | 1 << feature] - &expectations[subset]),
                );
            }
            assert_all_close(&actual.values.slice(s![row, feature, ..]), &expected);
        }
    }
}

proptest! {
    #![proptest_config(create_seeded_config(100))]

    #[test]
    fn forest_shap_values_match_subset_enumeration(case in generate_cases(1..100, None)) {
        assert_exact_shap_values(&case, &case.fit(&ExecutionContext::default()));
    }

    #[test]
    fn boosting_shap_values_match_subset_enumeration(mut case in generate_cases(20..60, None)) {
        case.keep_first_output();
        let params = BoostingParams { fold_count: 2, max_rounds: 3, ..BoostingParams::default() };
        assert_exact_shap_values(&case, &case.fit_boosted_trees(&params));
    }
}
