//! Quantile forests are compared with the quantiles of brute-force forest weights.

use ndarray::{Array1, Array2, ArrayView1};
use proptest::prelude::*;
use weald::explain::compute_forest_weights;
use weald::tasks::quantile::predict_quantiles;
use weald::{
    Dataset, ExecutionContext, Forest, ForestParams, Honesty, QuantileRegression, Query, Table,
    TreeModel,
};

use crate::support::case::{Case, generate_cases};
use crate::support::tree::ReferenceTree;
use crate::support::{assert_all_close, assert_close, create_seeded_config};

const QUANTILES: [f64; 6] = [0.0, 0.05, 0.25, 0.5, 0.9, 1.0];

/// Returns the unnormalised weight of each training row (column) in each row's prediction.
///
/// As in grf, a tree divides a weight of 1 equally among the draws in the row's leaf, and the
/// sample weights multiply the result.
fn compute_reference_weights(case: &Case, forest: &Forest, is_out_of_bag: bool) -> Array2<f64> {
    let (ensemble, row_count) = (forest.ensemble(), case.x.nrows());
    let mut weights = Array2::zeros((row_count, row_count));
    for tree_index in 0..ensemble.trees().len() {
        let draw_counts = ensemble.compute_sample_counts(tree_index).unwrap();
        let estimation_rows = ensemble.list_estimation_rows(tree_index).unwrap();
        let tree = ReferenceTree::new(&case.x, forest, tree_index);
        for rows in tree.group_by_leaf(&Vec::from_iter(0..row_count)) {
            let mut members = rows.clone();
            members.retain(|&row| estimation_rows.contains(&(row as u32)));
            let leaf_size: u32 = members.iter().map(|&member| draw_counts[member]).sum();
            for row in rows.into_iter().filter(|&row| !is_out_of_bag || draw_counts[row] == 0) {
                for &member in &members {
                    weights[[row, member]] += case.weights[member] * f64::from(draw_counts[member])
                        / f64::from(leaf_size);
                }
            }
        }
    }
    weights
}

/// Returns, for each of [`QUANTILES`], the smallest outcome at which the weighted empirical
/// distribution function reaches it, or NaN if every weight is zero.
fn compute_weighted_quantiles(y: ArrayView1<f64>, weights: ArrayView1<f64>) -> [f64; 6] {
    let mut rows: Vec<_> = (0..y.len()).filter(|&row| weights[row] > 0.0).collect();
    rows.sort_by(|&a, &b| y[a].total_cmp(&y[b]));
    QUANTILES.map(|quantile| {
        let (required_weight, mut cumulative_weight) = ((quantile - 1e-10) * weights.sum(), 0.0);
        let row = rows.iter().find(|&&row| {
            cumulative_weight += weights[row];
            cumulative_weight >= required_weight
        });
        row.map_or(f64::NAN, |&row| y[row])
    })
}

fn assert_exact_quantiles(case: &Case, split_quantiles: Vec<f64>, is_out_of_bag: bool) {
    let (context, table, y) =
        (ExecutionContext::default(), Table::from(case.x.view()), case.y.column(0));
    let target = QuantileRegression { split_quantiles, ..QuantileRegression::new(y) };
    let forest = Forest::fit(&case.create_dataset(), &target, &case.params, &context).unwrap();
    let query = if is_out_of_bag { Query::out_of_bag(&table) } else { Query::from(&table) };
    let actual_weights = compute_forest_weights(&forest, query, &table, &context).unwrap();
    let quantiles = predict_quantiles(&forest, query, &QUANTILES, &context).unwrap();
    // Requesting one quantile lowers the leaf size at which prediction uses binary search.
    let single_quantiles =
        QUANTILES.map(|quantile| predict_quantiles(&forest, query, &[quantile], &context).unwrap());
    let medians = forest.predict(query, &context).unwrap();

    let reference_weights = compute_reference_weights(case, &forest, is_out_of_bag);
    for (row, weights) in reference_weights.outer_iter().enumerate() {
        let mut dense_weights = Array1::zeros(y.len());
        for entry in actual_weights.starts[row]..actual_weights.starts[row + 1] {
            dense_weights[actual_weights.columns[entry] as usize] = actual_weights.values[entry];
        }
        assert_all_close(&dense_weights, &(&weights / weights.sum().max(f64::MIN_POSITIVE)));
        for (index, expected) in compute_weighted_quantiles(y, weights).into_iter().enumerate() {
            assert_close(quantiles[[row, index]], expected);
            assert_close(single_quantiles[index][[row, 0]], expected);
            if QUANTILES[index] == 0.5 {
                assert_close(medians[[row, 0]], expected);
            }
        }
    }
}

proptest! {
    #![proptest_config(create_seeded_config(150))]

    /// The stumps have leaves that are large enough to be stored sorted.
    #[test]
    fn quantiles_match_those_of_the_forest_weights(
        mut case in prop_oneof![
            3 => generate_cases(10..80, None),
            1 => generate_cases(300..600, Some(1)),
        ],
        is_honest: bool,
        splits_on_quantiles: bool,
        is_out_of_bag: bool,
    ) {
        case.params.n_estimators = 5;
        case.params.honesty = is_honest.then(Honesty::default);
        case.params.bootstrap |= is_out_of_bag;
        let split_quantiles = if splits_on_quantiles { vec![0.1, 0.5, 0.9] } else { vec![] };
        assert_exact_quantiles(&case, split_quantiles, is_out_of_bag);
    }
}

#[test]
fn forests_with_different_outcomes_cannot_be_joined() {
    let context = ExecutionContext::default();
    let x = Array2::from_shape_fn((20, 1), |(row, _)| row as f64);
    let data = Dataset::new(Table::from(x.view())).unwrap();
    let fit = |y: &Array1<f64>, first_tree: usize| {
        let params =
            ForestParams { n_estimators: first_tree + 2, first_tree, ..ForestParams::regression() };
        Forest::fit(&data, &QuantileRegression::new(y.view()), &params, &context).unwrap()
    };
    let y = x.column(0).to_owned();
    assert!(Forest::join([&fit(&y, 0), &fit(&y, 2)]).is_ok());
    let error = Forest::join([&fit(&y, 0), &fit(&-&y, 2)]).unwrap_err();
    assert_eq!(error.to_string(), "y must be that of the earlier fit");
}
