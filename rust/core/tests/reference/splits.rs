//! Every split is compared with a brute-force search, with and without feature subsampling.

use std::ops::Range;

use ndarray::{Array1, Array2, Axis, s};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngAlgorithm, TestRng};
use weald::explain::{find_leaf_nodes, predict_trees};
use weald::{ExecutionContext, ForestParams, MaxFeatures, Splitter, Table, TreeModel, TreeParams};

use crate::support::case::{Case, choose, generate_cases, generate_features};
use crate::support::create_seeded_config;
use crate::support::criterion::{ImpurityCriterion, Loss, ReferenceCriterion};
use crate::support::tree::ReferenceTree;

/// Fits `case`, and checks each tree's splits, leaf assignments and leaf values.
fn assert_optimal_trees(case: &Case) {
    let context = ExecutionContext::default();
    let (forest, table) = (case.fit(&context), Table::from(case.x.view()));
    let leaf_nodes = find_leaf_nodes(&forest, &table, &context).unwrap();
    let predictions = predict_trees(&forest, &table, &context).unwrap();
    for tree_index in 0..forest.ensemble().trees().len() {
        let tree = ReferenceTree::new(&case.x, &forest, tree_index);
        let criterion = ImpurityCriterion::new(case, &forest, tree_index);
        tree.assert_optimal_splits(&criterion, &case.params.tree, &criterion.rows);
        for (leaf, rows) in tree.iter_leaves().zip(tree.group_by_leaf(&criterion.rows)) {
            assert!(rows.iter().all(|&row| leaf_nodes[[row, tree_index]] as usize == leaf));
            criterion
                .assert_optimal_prediction(&rows, predictions.slice(s![rows[0], tree_index, ..]));
        }
    }
}

proptest! {
    #![proptest_config(create_seeded_config(2000))]

    #[test]
    fn splits_are_optimal_in_small_trees(case in generate_cases(1..60, None)) {
        assert_optimal_trees(&case);
    }
}

proptest! {
    #![proptest_config(create_seeded_config(1200))]

    /// These nodes have histogram bins with several distinct values, which need the bin search.
    #[test]
    fn splits_are_optimal_in_large_nodes(case in generate_cases(100..500, Some(3))) {
        assert_optimal_trees(&case);
    }
}

/// Returns a strategy for mostly small, full-depth trees, and some large, shallow ones.
fn generate_mixed_cases() -> impl Strategy<Value = Case> {
    prop_oneof![5 => generate_cases(2..60, None), 1 => generate_cases(100..400, Some(2))]
}

proptest! {
    #![proptest_config(create_seeded_config(400))]

    #[test]
    fn splits_are_optimal_among_sampled_features(
        mut case in generate_mixed_cases(),
        max_features in 1..5_usize,
    ) {
        case.params.tree.max_features = MaxFeatures::Count(max_features);
        assert_optimal_trees(&case);
    }

    #[test]
    fn splits_are_optimal_subject_to_min_balance_and_min_weight_fraction_leaf(
        mut case in generate_mixed_cases(),
        min_balance in select(&[0.0, 0.1, 0.3, 0.5]),
        min_weight_fraction_leaf in select(&[0.0, 0.02, 0.25, 0.5]),
    ) {
        case.params.tree.min_balance = min_balance;
        case.params.tree.min_weight_fraction_leaf = min_weight_fraction_leaf;
        assert_optimal_trees(&case);
    }
}

proptest! {
    #![proptest_config(create_seeded_config(300))]

    /// Bootstrapping makes the search try fixed point, whose precision these inputs strain.
    #[test]
    fn splits_are_optimal_despite_outliers_offsets_and_uneven_weights(
        mut case in generate_mixed_cases(),
        outlier in select(&[0.0, 1e3, 1e9]),
        offset in select(&[0.0, 1e6]),
        weight_exponent in select(&[0, 1, 3]),
    ) {
        (case.loss, case.params.bootstrap) = (Loss::SquaredError, true);
        case.params.tree.min_weight_fraction_leaf = 0.0;
        // Two opposite outliers with equal features make the best gain tiny beside the variance.
        let first_row = case.x.row(0).to_owned();
        case.x.row_mut(1).assign(&first_row);
        case.y[[0, 0]] += outlier;
        case.y[[1, 0]] -= outlier;
        case.y += offset;
        case.weights.mapv_inplace(|weight| weight.powi(weight_exponent));
        assert_optimal_trees(&case);
    }
}

/// Returns a strategy for cases of the packed search: one output, and enough features for several
/// batches. A classification has up to ten classes, or one rare class.
fn generate_packed_cases(
    row_counts: Range<usize>,
    max_depth: Option<usize>,
) -> impl Strategy<Value = Case> {
    generate_cases(row_counts, max_depth).prop_perturb(|mut case, mut rng| {
        let (rng, row_count) = (&mut rng, case.x.nrows());
        for _ in 0..choose(rng, &[0, 3, 12]) {
            case.x.append(Axis(1), generate_features(rng, row_count).0.view()).unwrap();
        }
        case.loss = choose(rng, &[Loss::SquaredError, Loss::Gini, Loss::Gini]);
        let (class_count, rare_count) = (choose(rng, &[2, 2, 4, 7, 10]), rng.random_range(1..6));
        case.y = Array2::from_shape_fn((row_count, 1), |(row, _)| match (case.loss, class_count) {
            (Loss::Gini, 2) => f64::from(row % (row_count / rare_count + 1) == 1),
            (Loss::Gini, _) => f64::from(rng.random_range(0..class_count)),
            _ => rng.random(),
        });
        case.weights.mapv_inplace(|weight| weight.ceil().min(3.0));
        case.params.bootstrap = true;
        (case.params.tree.splitter, case.params.tree.min_weight_fraction_leaf) =
            (Splitter::Best, 0.0);
        case
    })
}

proptest! {
    #![proptest_config(create_seeded_config(200))]

    #[test]
    fn splits_are_optimal_among_many_features_and_with_rare_classes(
        case in prop_oneof![
            12 => generate_packed_cases(3..80, None),
            1 => generate_packed_cases(300..2500, Some(2)),
        ],
    ) {
        assert_optimal_trees(&case);
    }
}

const TREE_COUNT: usize = 4000;

/// Returns a regression on continuous noise, whose trees differ only in the features they sample.
fn create_noise_case(feature_count: usize, max_features: usize, max_depth: usize) -> Case {
    let (mut rng, row_count) = (TestRng::deterministic_rng(RngAlgorithm::default()), 60);
    let tree = TreeParams {
        max_features: MaxFeatures::Count(max_features),
        max_depth: Some(max_depth),
        // Both children of the root have enough rows to be split.
        min_balance: 0.2,
        ..TreeParams::default()
    };
    Case {
        x: Array2::from_shape_simple_fn((row_count, feature_count), || rng.random()),
        categorical_columns: vec![],
        y: Array2::from_shape_simple_fn((row_count, 1), || rng.random()),
        weights: Array1::ones(row_count),
        loss: Loss::SquaredError,
        params: ForestParams { n_estimators: TREE_COUNT, tree, ..ForestParams::single_tree() },
    }
}

/// Asserts that `count` of the trees is within four binomial standard deviations of its mean.
#[track_caller]
fn assert_frequency(count: usize, probability: f64) {
    let mean = TREE_COUNT as f64 * probability;
    let tolerance = 4.0 * (mean * (1.0 - probability)).sqrt();
    assert!((count as f64 - mean).abs() <= tolerance, "expected {mean} ± {tolerance}, got {count}");
}

#[test]
fn every_feature_subset_is_equally_likely() {
    const FEATURE_COUNT: usize = 7;
    for max_features in 1..=FEATURE_COUNT {
        let case = create_noise_case(FEATURE_COUNT, max_features, 1);
        let forest = case.fit(&ExecutionContext::default());
        let mut split_counts = [0; FEATURE_COUNT];
        for tree_index in 0..TREE_COUNT {
            let (feature, _) =
                ReferenceTree::new(&case.x, &forest, tree_index).get_split(0).unwrap();
            split_counts[feature] += 1;
        }

        // A feature is chosen in those subsets, written as bit masks, in which its gain is highest.
        let tree = ReferenceTree::new(&case.x, &forest, 0);
        let criterion = ImpurityCriterion::new(&case, &forest, 0);
        let compute_gain =
            |children: [&[usize]; 2]| criterion.compute_gain(&criterion.rows, children);
        let gains: [f64; FEATURE_COUNT] = std::array::from_fn(|feature| {
            tree.find_max_gain(feature, &criterion.rows, compute_gain).unwrap()
        });
        let mut subset_counts = [0.0; FEATURE_COUNT];
        for subset in
            (0..1_usize << FEATURE_COUNT).filter(|mask| mask.count_ones() as usize == max_features)
        {
            let features = (0..FEATURE_COUNT).filter(|feature| subset >> feature & 1 == 1);
            subset_counts[features.max_by(|&a, &b| gains[a].total_cmp(&gains[b])).unwrap()] += 1.0;
        }
        for (split_count, subset_count) in split_counts.into_iter().zip(subset_counts) {
            assert_frequency(split_count, subset_count / subset_counts.iter().sum::<f64>());
        }
    }
}

#[test]
fn nodes_sample_their_features_independently() {
    let case = create_noise_case(3, 1, 2);
    let forest = case.fit(&ExecutionContext::default());
    // The number of trees with each combination of features at the root and its two children.
    let mut tree_counts = [[[0; 3]; 3]; 3];
    for tree_index in 0..TREE_COUNT {
        let tree = ReferenceTree::new(&case.x, &forest, tree_index);
        let features: Vec<_> = tree.iter_splits().map(|(_, feature, _)| feature).collect();
        tree_counts[features[0]][features[1]][features[2]] += 1;
    }
    for &count in tree_counts.as_flattened().as_flattened() {
        assert_frequency(count, 1.0 / 27.0);
    }
}
