//! Generalized random forests are compared with their definitions, in which each row has a moment
//! equation J θ = A.

use std::ops::Range;

use nalgebra::DMatrix;
use ndarray::{Array1, Array2, Array3, Axis};
use proptest::prelude::*;
use weald::explain::find_leaf_nodes;
use weald::{
    Dataset, Equations, ExecutionContext, Forest, ForestParams, HonestPruning, Honesty,
    MomentEstimation, MomentParams, MomentScore, Query, SampleSize, Table, TreeModel, TreeParams,
    detect_instruction_sets,
};

use crate::support::case::{choose, create_table, generate_features, generate_weights};
use crate::support::create_seeded_config;
use crate::support::criterion::ReferenceCriterion;
use crate::support::tree::ReferenceTree;

type Matrix = DMatrix<f64>;

/// A treatment effect problem. The outcomes, treatments and instruments have unit variance.
#[derive(Clone, Debug)]
struct MomentCase {
    x: Array2<f64>,
    /// (column, category count) pairs.
    categorical_columns: Vec<(usize, usize)>,
    weights: Array1<f64>,
    outcomes: Array2<f64>,
    treatments: Array2<f64>,
    /// Equal to `treatments` unless `has_instruments`.
    instruments: Array2<f64>,
    has_instruments: bool,
    /// Whether the forest is fitted on each row's A and J, as [`Equations::Explicit`].
    is_explicit: bool,
    has_intercept: bool,
    moment_params: MomentParams,
    params: ForestParams,
}

impl MomentCase {
    /// Returns a row's J and A.
    fn compute_moments(&self, row: usize) -> (Matrix, Matrix) {
        let [treatments, instruments] = [&self.treatments, &self.instruments].map(|columns| {
            let mut values = columns.row(row).to_vec();
            values.extend(self.has_intercept.then_some(1.0));
            Matrix::from_vec(values.len(), 1, values)
        });
        let outcomes = Matrix::from_vec(1, self.outcomes.ncols(), self.outcomes.row(row).to_vec());
        (&instruments * treatments.transpose(), instruments * outcomes)
    }

    /// Returns the weighted sums of J and A over `rows`, and the total weight.
    fn sum_moments(&self, rows: &[usize]) -> (Matrix, Matrix, f64) {
        let terms = rows.iter().map(|&row| (self.compute_moments(row), self.weights[row]));
        let terms = terms.map(|((j, a), weight)| (j * weight, a * weight, weight));
        terms.reduce(|a, b| (a.0 + b.0, a.1 + b.1, a.2 + b.2)).unwrap()
    }

    /// Returns the mean J of `rows`, with the intercept partialled out.
    fn compute_covariance(&self, rows: &[usize]) -> Matrix {
        let ((j, _, weight), k) = (self.sum_moments(rows), self.treatments.ncols());
        let j = j / weight;
        let treatment_block = j.view((0, 0), (k, k)).into_owned();
        if self.has_intercept {
            treatment_block - j.view((0, k), (k, 1)) * j.view((k, 0), (1, k))
        } else {
            treatment_block
        }
    }

    fn fit(&self, params: &ForestParams, context: &ExecutionContext) -> Forest {
        let data = Dataset::new(create_table(&self.x, &self.categorical_columns)).unwrap();
        let data = data.with_weights(self.weights.view()).unwrap();
        let (row_count, dimension) = (self.x.nrows(), self.compute_moments(0).0.nrows());
        let alpha = Array2::from_shape_fn((row_count, dimension), |(row, i)| {
            self.compute_moments(row).1[i]
        });
        let jacobian = Array3::from_shape_fn((row_count, dimension, dimension), |(row, i, j)| {
            self.compute_moments(row).0[(i, j)]
        });
        let equations = if self.is_explicit {
            let n_relevant = self.treatments.ncols();
            Equations::Explicit { alpha: alpha.view(), jacobian: jacobian.view(), n_relevant }
        } else {
            Equations::Effects {
                y: self.outcomes.view(),
                treatments: self.treatments.view(),
                instruments: self.has_instruments.then(|| self.instruments.view()),
                intercept: self.has_intercept,
            }
        };
        let target = MomentEstimation { equations, params: self.moment_params };
        Forest::fit(&data, &target, params, context).unwrap()
    }

    /// Returns whether the rows `child` satisfy every constraint, as a child of the rows `parent`
    /// in a tree whose rows are `root`.
    fn is_child_feasible(&self, child: &[usize], parent: &[usize], root: &[usize]) -> bool {
        let MomentParams { min_samples_arm, min_eigenvalue, .. } = self.moment_params;
        // The two arms of an instrument are the rows below its mean in the parent, and the others.
        let has_both_arms = self.instruments.columns().into_iter().all(|instrument| {
            let weight: f64 = parent.iter().map(|&row| self.weights[row]).sum();
            let sum: f64 = parent.iter().map(|&row| self.weights[row] * instrument[row]).sum();
            let lower_count = child.iter().filter(|&&row| instrument[row] < sum / weight).count();
            lower_count.min(child.len() - lower_count) >= min_samples_arm
        });
        let satisfies_min_eigenvalue = || {
            let ratio = self.compute_covariance(root).try_inverse().unwrap()
                * self.compute_covariance(child);
            ratio
                .complex_eigenvalues()
                .iter()
                .all(|value| value.norm_sqr() >= min_eigenvalue.powi(2))
        };
        child.len() >= self.params.tree.min_samples_leaf
            && child.len() as f64 >= self.params.tree.min_balance * parent.len() as f64 - 1e-9
            && has_both_arms
            && (min_eigenvalue == 0.0 || satisfies_min_eigenvalue())
    }
}

/// Solves J θ = A for sums over rows of total `weight`. Returns `None` if the mean J is singular.
fn solve_moments(j: &Matrix, a: &Matrix, weight: f64) -> Option<Matrix> {
    ((j / weight).determinant().abs() > 1e-10).then(|| j.clone().lu().solve(a).unwrap())
}

/// The split criterion of one tree.
struct MomentCriterion<'a> {
    case: &'a MomentCase,
    /// The rows that chose the tree's splits.
    split_rows: &'a [usize],
}

impl ReferenceCriterion for MomentCriterion<'_> {
    fn compute_gain(&self, parent: &[usize], children: [&[usize]; 2]) -> Option<f64> {
        let Self { case, split_rows } = self;
        children
            .iter()
            .all(|child| case.is_child_feasible(child, parent, split_rows))
            .then_some(())?;
        let (j, a, weight) = case.sum_moments(parent);
        let (theta, mut gain) = (solve_moments(&j, &a, weight)?, 0.0);
        for (child_j, child_a, child_weight) in children.map(|rows| case.sum_moments(rows)) {
            // The child's mean pseudo-outcome, which approximates its θ minus the parent's.
            let rho =
                solve_moments(&j, &(&child_a - &child_j * &theta), weight)? * weight / child_weight;
            gain += match case.moment_params.score {
                MomentScore::Het => {
                    child_weight * rho.rows(0, case.treatments.ncols()).norm_squared()
                }
                MomentScore::Mse if j.nrows() > 2 => rho.dot(&(child_j * &rho)),
                MomentScore::Mse => {
                    (solve_moments(&child_j, &child_a, child_weight)? - &theta).dot(&child_a)
                }
                score => panic!("{score:?} has no reference implementation"),
            };
        }
        (gain >= 0.0).then_some(gain)
    }
}

fn generate_cases(row_counts: Range<usize>, max_depth: usize) -> impl Strategy<Value = MomentCase> {
    row_counts.prop_perturb(move |row_count, mut rng| {
        let rng = &mut rng;
        let (x, categorical_columns) = generate_features(rng, row_count);
        let weights = generate_weights(rng, row_count);
        let (is_explicit, has_instruments) = (rng.random_bool(0.2), rng.random());
        let treatment_count = choose(rng, &[1, 1, 2]);
        let outcome_count = if is_explicit { 1 } else { choose(rng, &[1, 1, 2]) };
        let is_binary = treatment_count == 1 && !is_explicit && rng.random_bool(0.3);
        let mut draw_noise =
            |width| Array2::from_shape_simple_fn((row_count, width), || rng.random::<f64>() - 0.3);
        let mut treatments = draw_noise(treatment_count);
        if is_binary {
            treatments.mapv_inplace(|value| f64::from(value > 0.2));
        }
        let instruments = if has_instruments {
            &treatments + draw_noise(treatment_count) * 0.5
        } else {
            treatments.clone()
        };
        let effects = x.column(0).mapv(|value| if value.is_nan() { 2.0 } else { value.sin() });
        let outcomes = draw_noise(outcome_count)
            + (effects * treatments.sum_axis(Axis(1))).insert_axis(Axis(1));
        let [outcomes, treatments, instruments] =
            [outcomes, treatments, instruments].map(|values| {
                let compute_mean = |values: &Array2<f64>| weights.dot(values) / weights.sum();
                let variances = compute_mean(&(&values - compute_mean(&values)).pow2());
                values / variances.sqrt()
            });
        let moment_params = MomentParams {
            score: choose(rng, &[MomentScore::Het, MomentScore::Het, MomentScore::Mse]),
            min_samples_arm: if is_explicit { 0 } else { choose(rng, &[0, 2, 5]) },
            min_eigenvalue: choose(rng, &[0.0, 0.0, 0.6]),
        };
        let tree = TreeParams {
            max_depth: Some(max_depth),
            min_samples_leaf: 7,
            min_balance: choose(rng, &[0.0, 0.05, 0.3]),
            ..TreeParams::default()
        };
        let honesty =
            rng.random::<bool>().then_some(Honesty { fraction: 0.5, prune: HonestPruning::Never });
        let params =
            ForestParams { honesty, seed: rng.random(), tree, ..ForestParams::single_tree() };
        MomentCase {
            x,
            categorical_columns,
            weights,
            outcomes,
            treatments,
            instruments,
            has_instruments,
            is_explicit,
            has_intercept: rng.random_bool(0.7),
            moment_params,
            params,
        }
    })
}

/// Returns the rows that determined a tree's leaf values.
fn list_estimation_rows(forest: &Forest, tree_index: usize) -> Vec<usize> {
    let rows = forest.ensemble().list_estimation_rows(tree_index).unwrap();
    rows.into_iter().map(|row| row as usize).collect()
}

fn assert_optimal_splits(case: &MomentCase) {
    let forest = case.fit(&case.params, &ExecutionContext::default());
    let draw_counts = forest.ensemble().compute_sample_counts(0).unwrap();
    let mut split_rows: Vec<_> =
        (0..draw_counts.len()).filter(|&row| draw_counts[row] > 0).collect();
    if case.params.honesty.is_some() {
        let estimation_rows = list_estimation_rows(&forest, 0);
        split_rows.retain(|row| !estimation_rows.contains(row));
    }
    let criterion = MomentCriterion { case, split_rows: &split_rows };
    ReferenceTree::new(&case.x, &forest, 0).assert_optimal_splits(
        &criterion,
        &case.params.tree,
        &split_rows,
    );
}

/// Returns the estimate of the first parameter, and its variance by the bootstrap of little bags.
///
/// `leaves` has the mean J and A of the leaf in each tree, or `None` if the tree is skipped. Each
/// consecutive pair of trees is a little bag. The variance is NaN unless two bags are complete.
fn estimate_with_little_bags(leaves: &[Option<(Matrix, Matrix)>]) -> (f64, f64) {
    let (j, a) = leaves.iter().flatten().cloned().reduce(|a, b| (a.0 + b.0, a.1 + b.1)).unwrap();
    let inverse = j.try_inverse().unwrap();
    let (theta, tree_count) = (&inverse * a, leaves.iter().flatten().count() as f64);
    let compute_influence = |leaf: &Option<(Matrix, Matrix)>| {
        leaf.as_ref().map(|(j, a)| (&inverse * (a - j * &theta))[0] * tree_count)
    };
    let bags: Vec<_> = leaves
        .chunks(2)
        .filter_map(|bag| compute_influence(&bag[0]).zip(compute_influence(&bag[1])))
        .collect();
    if bags.len() < 2 {
        return (theta[0], f64::NAN);
    }
    let average_bags = |term: fn(f64, f64) -> f64| {
        bags.iter().map(|&(a, b)| term(a, b)).sum::<f64>() / bags.len() as f64
    };
    let between_variance = average_bags(|a, b| (a + b).powi(2) / 4.0);
    let within_variance = average_bags(|a, b| (a - b).powi(2) / 4.0);
    // The difference can be negative, so use its posterior mean under a flat prior on [0, ∞).
    let std_error = between_variance.max(within_variance) * (2.0 / bags.len() as f64).sqrt();
    (theta[0], compute_truncated_normal_mean(between_variance - within_variance, std_error))
}

/// Returns the mean of a normal distribution that is truncated to [0, ∞), by the midpoint rule.
fn compute_truncated_normal_mean(mean: f64, std_deviation: f64) -> f64 {
    let points = (0..4000).map(|step| (f64::from(step) + 0.5) * std_deviation / 200.0);
    let density = |x: f64| (-0.5 * ((x - mean) / std_deviation).powi(2)).exp();
    points.clone().map(|x| x * density(x)).sum::<f64>() / points.map(density).sum::<f64>()
}

/// Checks the estimates and standard errors of the first rows, on every instruction set.
fn assert_exact_estimates(case: &MomentCase, is_out_of_bag: bool) {
    let params = ForestParams {
        n_estimators: 40,
        group_size: 2,
        honesty: Some(Honesty { fraction: 0.8, prune: HonestPruning::Never }),
        max_samples: SampleSize::Fraction(0.4),
        ..case.params.clone()
    };
    let (context, table) = (ExecutionContext::default(), Table::from(case.x.view()));
    let forest = case.fit(&params, &context);
    let query = if is_out_of_bag { Query::out_of_bag(&table) } else { Query::from(&table) };
    let estimates = forest.predict_with_std_errors(query, &context).unwrap();
    assert_eq!(estimates.values, forest.predict(query, &context).unwrap());
    let leaf_nodes = find_leaf_nodes(&forest, &table, &context).unwrap();
    for row in 0..5 {
        let compute_leaf_moments = |tree_index: usize| {
            let mut members = list_estimation_rows(&forest, tree_index);
            members.retain(|&member| {
                leaf_nodes[[member, tree_index]] == leaf_nodes[[row, tree_index]]
            });
            let is_in_bag = forest.ensemble().compute_sample_counts(tree_index).unwrap()[row] > 0;
            if members.is_empty() || (is_out_of_bag && is_in_bag) {
                return None;
            }
            let (j, a, _) = case.sum_moments(&members);
            Some((j / members.len() as f64, a / members.len() as f64))
        };
        let leaves: Vec<_> = (0..params.n_estimators).map(compute_leaf_moments).collect();
        let (expected, expected_variance) = estimate_with_little_bags(&leaves);
        assert!((estimates.values[[row, 0]] - expected).abs() < 1e-8 * (1.0 + expected.abs()));
        let variance = estimates.std_errors[[row, 0]].powi(2);
        assert!(
            (variance / expected_variance - 1.0).abs() < 1e-3
                || (variance.is_nan() && expected_variance.is_nan()),
            "expected a variance of {expected_variance}, got {variance}"
        );
    }
    for (name, simd_level) in detect_instruction_sets() {
        let context = ExecutionContext::default().serial().with_simd_level(simd_level);
        assert!(case.fit(&params, &context) == forest, "the forest differs with {name}");
        let std_errors = forest.predict_with_std_errors(query, &context).unwrap().std_errors;
        assert_eq!(std_errors.mapv(f64::to_bits), estimates.std_errors.mapv(f64::to_bits));
    }
}

/// Checks each kind of honest pruning on the same tree.
fn assert_honest_pruning(case: &MomentCase) {
    let forests =
        [HonestPruning::Never, HonestPruning::Empty, HonestPruning::Degenerate].map(|prune| {
            let honesty = Some(Honesty { fraction: 0.7, prune });
            case.fit(&ForestParams { honesty, ..case.params.clone() }, &ExecutionContext::default())
        });
    let rows = list_estimation_rows(&forests[0], 0);
    let [unpruned, without_empty, without_degenerate] =
        forests.map(|forest| ReferenceTree::new(&case.x, &forest, 0));
    let mut nonempty_leaves = unpruned.group_by_leaf(&rows);
    nonempty_leaves.retain(|rows| !rows.is_empty());
    assert_eq!(without_empty.group_by_leaf(&rows), nonempty_leaves);
    let node_rows = without_degenerate.route_rows(&rows);
    for (node, _, children) in without_degenerate.iter_splits() {
        for child in children {
            assert!(case.is_child_feasible(&node_rows[child], &node_rows[node], &rows));
        }
    }
}

proptest! {
    #![proptest_config(create_seeded_config(250))]

    #[test]
    fn splits_are_optimal_in_small_trees(case in generate_cases(40..100, 9)) {
        assert_optimal_splits(&case);
    }

    #[test]
    fn honest_pruning_removes_empty_or_infeasible_children(case in generate_cases(60..300, 9)) {
        assert_honest_pruning(&case);
    }
}

proptest! {
    #![proptest_config(create_seeded_config(60))]

    /// These nodes have histogram bins with several distinct values, which need the bin search.
    #[test]
    fn splits_are_optimal_in_large_nodes(case in generate_cases(250..400, 1)) {
        assert_optimal_splits(&case);
    }

    #[test]
    fn estimates_and_std_errors_match_the_averaged_moment_equations(
        case in generate_cases(100..200, 9),
        is_out_of_bag: bool,
    ) {
        assert_exact_estimates(&case, is_out_of_bag);
    }
}
