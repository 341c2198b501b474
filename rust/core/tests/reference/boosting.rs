//! Boosted trees are compared with a naive implementation of cross-fitted Newton boosting.

use ndarray::{Array1, Array2, Axis, array};
use proptest::prelude::*;
use proptest::sample::select;
use weald::explain::{
    compute_impurity_importance, compute_node_table, compute_permutation_shifts,
    compute_shap_values,
};
use weald::{
    BaseLearner, BoostedTrees, BoostingJob, BoostingLearner, BoostingParams, Classification,
    Dataset, ExecutionContext, ForestParams, Link, Member, Model, OutputGroup, Predictor, Query,
    Regression, RegressionLoss, Schema, StackedEnsemble, Table, TreeModel, TreeParams,
    TweedieRegression,
};

use crate::support::case::{Case, choose, generate_cases};
use crate::support::criterion::Loss;
use crate::support::tree::ReferenceTree;
use crate::support::{assert_all_close, assert_gains_close, create_seeded_config};

/// The floor on a row's hessian in the split search.
const MIN_HESSIAN: f64 = 0.01;
/// Early stopping is checked only after a multiple of this many rounds.
const ROUNDS_PER_CHECK: usize = 5;
/// A smaller relative decrease of the validation loss does not postpone early stopping.
const MIN_RELATIVE_IMPROVEMENT: f64 = 3e-4;

/// The booster of one fold. Its matrices have a row for each training or validation row, and a
/// column for each output or class.
#[derive(Clone)]
struct ReferenceBooster<'a> {
    case: &'a Case,
    params: &'a BoostingParams,
    targets: Array2<f64>,
    /// The sample weights, scaled to a mean of 1 over the training rows. Other rows have 0.
    weights: Array1<f64>,
    base_scores: Array1<f64>,
    scores: Array2<f64>,
    /// The total gain of each feature, in the trees that [`Self::search_tree`] returned.
    feature_gains: Array1<f64>,
}

impl<'a> ReferenceBooster<'a> {
    /// Creates a booster for each fold of `model`, from which it takes only the fold assignment.
    fn for_each_fold(
        case: &'a Case,
        params: &'a BoostingParams,
        model: &BoostedTrees,
    ) -> Vec<Self> {
        let create_booster = |fold| {
            let draw_counts = model.ensemble().compute_sample_counts(fold).unwrap();
            let is_training = Array1::from(draw_counts).mapv(f64::from);
            let weights =
                &case.weights * &is_training * is_training.sum() / case.weights.dot(&is_training);
            let targets = case.encode_targets();
            let base_scores = if case.loss.is_classification() {
                // The log of each class's frequency, with a pseudo-count of one half.
                let scores = ((weights.dot(&targets) + 0.5) / weights.sum()).ln();
                // Two classes have opposite scores.
                &scores - f64::from(scores.len() == 2) * scores.mean().unwrap()
            } else {
                weights.dot(&targets) / weights.sum()
            };
            let scores = base_scores.broadcast(targets.dim()).unwrap().to_owned();
            let feature_gains = Array1::zeros(case.x.ncols());
            Self { case, params, targets, weights, base_scores, scores, feature_gains }
        };
        (0..params.fold_count).map(create_booster).collect()
    }

    /// Returns the negative gradients and the hessians of half the squared error, or of the
    /// cross-entropy of the softmax with Friedman's factor K / (K - 1) for K classes.
    fn compute_derivatives(&self) -> (Array2<f64>, Array2<f64>) {
        if !self.case.loss.is_classification() {
            return (&self.targets - &self.scores, Array2::ones(self.scores.dim()));
        }
        let probabilities =
            self.scores.exp() / self.scores.exp().sum_axis(Axis(1)).insert_axis(Axis(1));
        let class_count = probabilities.ncols() as f64;
        let hessians = probabilities.mapv(|p| p * (1.0 - p) * class_count / (class_count - 1.0));
        (&self.targets - probabilities, hessians)
    }

    /// Returns the weighted squared error or Brier score of the validation rows.
    fn compute_validation_loss(&self) -> f64 {
        let row_losses = self.compute_derivatives().0.pow2().sum_axis(Axis(1));
        let rows = (0..row_losses.len()).filter(|&row| self.weights[row] == 0.0);
        rows.map(|row| self.case.weights[row] * row_losses[row]).sum()
    }

    /// Adds the Newton step of each leaf to the scores of its rows, and returns the steps.
    fn add_tree(&mut self, leaf_rows: &[Vec<usize>]) -> Vec<Array1<f64>> {
        let (negative_gradients, hessians) = self.compute_derivatives();
        let mut steps = vec![];
        for rows in leaf_rows {
            let sum_rows = |values: &Array2<f64>| {
                self.weights.select(Axis(0), rows).dot(&values.select(Axis(0), rows))
            };
            let step = self.params.learning_rate * sum_rows(&negative_gradients)
                / (sum_rows(&hessians) + self.params.l2_regularization);
            rows.iter().for_each(|&row| self.scores.row_mut(row).scaled_add(1.0, &step));
            steps.push(step);
        }
        steps
    }

    /// Returns the feature, threshold and gain of the best split of the training `rows`. The gain
    /// is the decrease in the second-order expansion of the loss, with one hessian for each row.
    fn find_best_split(&self, rows: &[usize]) -> Option<(usize, f64, f64)> {
        let (negative_gradients, hessians) = self.compute_derivatives();
        let hessians =
            hessians.mean_axis(Axis(1)).unwrap().mapv(|hessian| hessian.max(MIN_HESSIAN));
        let compute_score = |rows: &[usize]| {
            let sum_rows = |values: ndarray::ArrayView1<f64>| {
                rows.iter().map(|&row| self.weights[row] * values[row]).sum::<f64>()
            };
            let squares =
                negative_gradients.columns().into_iter().map(|column| sum_rows(column).powi(2));
            squares.sum::<f64>() / sum_rows(hessians.view())
        };
        let (min_rows, parent_score) = (self.params.tree.min_samples_leaf, compute_score(rows));
        let (mut best_split, mut best_gain) = (None, 1e-12 * parent_score);
        for (feature, values) in self.case.x.columns().into_iter().enumerate() {
            let mut rows = rows.to_vec();
            rows.sort_by(|&a, &b| values[a].total_cmp(&values[b]));
            for index in min_rows..=rows.len().saturating_sub(min_rows) {
                let gain =
                    compute_score(&rows[..index]) + compute_score(&rows[index..]) - parent_score;
                if gain > best_gain {
                    let threshold = values[rows[index - 1]].midpoint(values[rows[index]]);
                    (best_split, best_gain) = (Some((feature, threshold, gain)), gain);
                }
            }
        }
        best_split
    }

    /// Builds a tree on the training rows among `rows`, and returns all the rows of each leaf. The
    /// features must have distinct values, none of which is missing.
    fn search_tree(&mut self, rows: Vec<usize>, max_depth: usize) -> Vec<Vec<usize>> {
        let training_rows: Vec<_> =
            rows.iter().copied().filter(|&row| self.weights[row] > 0.0).collect();
        if max_depth > 0
            && let Some((feature, threshold, gain)) = self.find_best_split(&training_rows)
        {
            self.feature_gains[feature] += gain;
            let (left, right) =
                rows.iter().partition(|&&row| self.case.x[[row, feature]] <= threshold);
            return [left, right].map(|rows| self.search_tree(rows, max_depth - 1)).concat();
        }
        vec![rows]
    }
}

/// Asserts that `model` predicts the mean score of `boosters`, and out of bag the mean score of
/// those that were not trained on the row.
fn assert_same_predictions(model: &BoostedTrees, boosters: &[ReferenceBooster]) {
    let case = boosters[0].case;
    let (table, context) = (Table::from(case.x.view()), ExecutionContext::default());
    let predictions = model.predict(&table, &context).unwrap();
    let oob_predictions = model.predict(Query::out_of_bag(&table), &context).unwrap();
    for row in 0..case.x.nrows() {
        let compute_mean_score = |boosters: &[&ReferenceBooster]| {
            let scores = boosters.iter().map(|booster| booster.scores.row(row).to_owned());
            scores.reduce(|a, b| a + b).unwrap() / boosters.len() as f64
        };
        let mut boosters: Vec<_> = boosters.iter().collect();
        assert_all_close(&predictions.row(row), &compute_mean_score(&boosters));
        boosters.retain(|booster| booster.weights[row] == 0.0);
        // A row is in exactly one fold, unless its weight is zero.
        assert_eq!(boosters.len(), if case.weights[row] > 0.0 { 1 } else { model.fold_count() });
        assert_all_close(&oob_predictions.row(row), &compute_mean_score(&boosters));
    }
}

/// Checks the leaf values and predictions of a model, taking its splits as fixed.
fn assert_newton_leaf_values(case: &Case, params: &BoostingParams) {
    let model = case.fit_boosted_trees(params);
    let mut boosters = ReferenceBooster::for_each_fold(case, params, &model);
    for tree_index in 0..model.round_count() * params.fold_count {
        let booster = &mut boosters[tree_index % params.fold_count];
        let tree = ReferenceTree::new(&case.x, &model, tree_index);
        let steps = booster.add_tree(&tree.group_by_leaf(&Vec::from_iter(0..case.x.nrows())));
        // Stored values are multiplied by the round count, and the first round has the base scores.
        let values =
            compute_node_table(&model, tree_index).unwrap().values / model.round_count() as f64;
        let offsets = &booster.base_scores * f64::from(tree_index < params.fold_count);
        for (leaf, step) in tree.iter_leaves().zip(steps) {
            assert_all_close(&values.row(leaf), &(step + &offsets));
        }
    }
    assert_same_predictions(&model, &boosters);
}

/// Boosts by brute-force split search until early stopping or `max_rounds`. Returns the round count
/// that has the lowest validation loss, and the boosters as they were after that round.
fn run_reference_rounds(mut boosters: Vec<ReferenceBooster>) -> (usize, Vec<ReferenceBooster>) {
    let (row_count, params) = (boosters[0].case.x.nrows(), boosters[0].params);
    let (mut best_loss, mut best) = (f64::INFINITY, (0, vec![]));
    let (mut last_improved_loss, mut last_improved_round) = (f64::INFINITY, 0);
    for round in 1..=params.max_rounds {
        for booster in &mut boosters {
            let leaf_rows =
                booster.search_tree((0..row_count).collect(), params.tree.max_depth.unwrap());
            booster.add_tree(&leaf_rows);
        }
        let loss: f64 = boosters.iter().map(ReferenceBooster::compute_validation_loss).sum();
        if loss < best_loss {
            (best_loss, best) = (loss, (round, boosters.clone()));
        }
        if loss < last_improved_loss * (1.0 - MIN_RELATIVE_IMPROVEMENT) {
            (last_improved_loss, last_improved_round) = (loss, round);
        }
        if round.is_multiple_of(ROUNDS_PER_CHECK)
            && round - last_improved_round >= params.early_stopping_rounds
        {
            break;
        }
    }
    best
}

/// Returns a strategy for cases with continuous features and weights, so that gains have no ties.
fn generate_continuous_cases() -> impl Strategy<Value = Case> {
    (70..100_usize).prop_perturb(|row_count, mut rng| {
        let rng = &mut rng;
        let x = Array2::from_shape_simple_fn((row_count, 3), || rng.random::<f64>());
        let (loss, output_count, class_count) = choose(
            rng,
            &[
                (Loss::SquaredError, 1, 0.0),
                (Loss::SquaredError, 2, 0.0),
                (Loss::Gini, 1, 2.0),
                (Loss::Gini, 1, 3.0),
            ],
        );
        let y = Array2::from_shape_fn((row_count, output_count), |(row, output)| {
            let latent = (x[[row, output]] + x[[row, 2]] + rng.random::<f64>()) / 3.0;
            if loss.is_classification() { (class_count * latent).floor() } else { 100.0 * latent }
        });
        let weights = Array1::from_shape_simple_fn(row_count, || (2.0 * rng.random::<f64>()).exp());
        Case {
            x,
            categorical_columns: vec![],
            y,
            weights,
            loss,
            params: ForestParams::single_tree(),
        }
    })
}

fn generate_params() -> impl Strategy<Value = BoostingParams> {
    (2..5_usize, 1..40_usize, select(&[1, 4, 15]), 0.05..0.9, 0.1..5.0, any::<u64>()).prop_map(
        |(
            fold_count,
            max_rounds,
            early_stopping_rounds,
            learning_rate,
            l2_regularization,
            seed,
        )| BoostingParams {
            fold_count,
            max_rounds,
            learning_rate,
            l2_regularization,
            early_stopping_rounds,
            seed,
            ..BoostingParams::default()
        },
    )
}

proptest! {
    #![proptest_config(create_seeded_config(100))]

    /// These cases have missing values, categories, zero weights and row subsampling.
    #[test]
    fn leaf_values_are_regularised_newton_steps(
        mut case in generate_cases(20..150, None),
        params in generate_params(),
    ) {
        if case.loss.is_classification() {
            case.keep_first_output();
        }
        assert_newton_leaf_values(&case, &params);
    }

    #[test]
    fn splits_and_early_stopping_match_brute_force_boosting(
        case in generate_continuous_cases(),
        mut params in generate_params(),
    ) {
        params.subsample = 1.0;
        params.tree =
            TreeParams { max_depth: Some(2), min_samples_leaf: 9, ..TreeParams::default() };
        let model = case.fit_boosted_trees(&params);
        let boosters = ReferenceBooster::for_each_fold(&case, &params, &model);
        let (round_count, boosters) = run_reference_rounds(boosters);
        prop_assert_eq!(model.round_count(), round_count);
        assert_same_predictions(&model, &boosters);

        let gains = boosters.iter().map(|booster| &booster.feature_gains);
        let importance = gains.map(|gains| gains / gains.sum()).reduce(|a, b| a + b).unwrap();
        let actual = compute_impurity_importance(&model).values;
        assert_gains_close(&actual, &(importance / params.fold_count as f64));
    }
}

const ROW_COUNT: usize = 300;

/// Returns two features, and an outcome that is the square root of the first.
fn create_regression_data() -> (Array2<f64>, Array1<f64>) {
    let x = Array2::from_shape_fn((ROW_COUNT, 2), |(row, column)| {
        (row * [37, 11][column] % [101, 7][column]) as f64
    });
    let y = x.column(0).mapv(f64::sqrt);
    (x, y)
}

fn fit_regression(x: &Array2<f64>, y: &Array1<f64>) -> BoostedTrees {
    let params = BoostingParams { max_rounds: 60, ..BoostingParams::default() };
    let (data, target) = (Dataset::new(x.view()).unwrap(), Regression::new(y.view()));
    BoostedTrees::fit(&data, &target, &params, &ExecutionContext::default()).unwrap()
}

#[test]
fn out_of_bag_and_grid_predictions_are_accurate() {
    let ((x, y), context) = (create_regression_data(), ExecutionContext::default());
    let (model, table) = (fit_regression(&x, &y), Table::from(x.view()));
    assert_eq!(model.ensemble().trees().len(), model.round_count() * model.fold_count());
    let predictions = model.predict(Query::out_of_bag(&table), &context).unwrap();
    assert!((&predictions.column(0) - &y).pow2().mean().unwrap() < 0.05);

    let points = array![[49.0]];
    let query = Query::on_grid(&table, &[0], points.view()).unwrap();
    assert!(model.predict(query, &context).unwrap().iter().all(|value| (value - 7.0).abs() < 0.3));
}

#[test]
fn explanations_are_consistent_with_predictions() {
    let ((x, y), context) = (create_regression_data(), ExecutionContext::default());
    let (model, table) = (fit_regression(&x, &y), Table::from(x.view()));
    let predictions = model.predict(&table, &context).unwrap();
    let shap = compute_shap_values(&model, &table, &context).unwrap();
    let errors = shap.values.sum_axis(Axis(1)) + shap.base_values - &predictions;
    assert!(errors.iter().all(|error| error.abs() < 1e-9));

    let importance = compute_impurity_importance(&model).values;
    assert!(importance[0] > 0.95 && (importance.sum() - 1.0).abs() < 1e-9);

    // Replacing every feature with that of row 0 gives the prediction of row 0.
    let (feature_groups, donors) = ([Some(0), Some(0)], [0; ROW_COUNT]);
    let shifts =
        compute_permutation_shifts(&model, (&table).into(), &feature_groups, &donors, &context)
            .unwrap();
    let permuted_predictions = &predictions + &shifts.index_axis(Axis(1), 0);
    assert!(permuted_predictions.iter().all(|value| (value - predictions[[0, 0]]).abs() < 1e-9));
}

#[test]
fn boosted_trees_round_trip_through_a_model_file() {
    let ((x, y), context) = (create_regression_data(), ExecutionContext::default());
    let trees = std::sync::Arc::new(fit_regression(&x, &y));
    let member =
        Member { name: "trees".into(), learner: BaseLearner::Boosted(trees.clone()), weight: 1.0 };
    let ensemble =
        StackedEnsemble::new(vec![member], vec![0.0], vec![1.0], Link::Identity).unwrap();
    let outputs = vec![OutputGroup { name: "y".into(), labels: vec!["y".into()] }];
    let model =
        Model::new(Schema::numeric(x.ncols()), outputs, Predictor::Stacked(ensemble.into()));
    let file = weald::ModelFile::from_bytes(&model.unwrap().to_bytes(&context).unwrap(), &context)
        .unwrap();
    assert!(matches!(&file.trees[..], [BaseLearner::Boosted(loaded)] if *loaded == trees));
}

#[test]
fn unsupported_targets_are_rejected() {
    let ((x, y), context) = (create_regression_data(), ExecutionContext::default());
    let (data, params) = (Dataset::new(x.view()).unwrap(), BoostingParams::default());
    let poisson = Regression { loss: RegressionLoss::Poisson, ..Regression::new(y.view()) };
    let error = BoostedTrees::fit(&data, &poisson, &params, &context).unwrap_err();
    assert!(error.to_string().contains("TweedieRegression"));

    let labels = Array1::zeros(ROW_COUNT);
    let error = BoostedTrees::fit(&data, &Classification::new(labels.view()), &params, &context)
        .unwrap_err();
    assert!(error.to_string().contains("two classes"));
}

#[test]
fn additive_model_converges_to_the_least_squares_fit() {
    // The design is a full factorial, so the least-squares effects are the marginal means.
    let x = Array2::from_shape_fn((ROW_COUNT, 2), |(row, column)| {
        [row % 5, row / 5 % 4][column] as f64
    });
    let y = Array1::from_shape_fn(ROW_COUNT, |row| (row * row % 23) as f64 + x[[row, 0]].powi(2));
    let table = Table::from(x.view()).with_categories(1, 4).unwrap();
    let params = BoostingParams {
        learner: BoostingLearner::Additive,
        cross_validate: false,
        fold_count: 1,
        max_rounds: 30,
        ..BoostingParams::default()
    };
    let (data, context) = (Dataset::new(table.clone()).unwrap(), ExecutionContext::default());
    let model = BoostedTrees::fit(&data, &Regression::new(y.view()), &params, &context).unwrap();
    let compute_marginal_mean = |row: usize, column: usize| {
        let is_match = x.column(column).mapv(|value| f64::from(value == x[[row, column]]));
        y.dot(&is_match) / is_match.sum()
    };
    let predictions = model.predict(&table, &context).unwrap();
    for row in 0..ROW_COUNT {
        let expected =
            compute_marginal_mean(row, 0) + compute_marginal_mean(row, 1) - y.mean().unwrap();
        assert!((predictions[[row, 0]] - expected).abs() < 1e-6);
    }
    assert!(!model.ensemble().has_oob_rows());
}

#[test]
fn residual_trees_continue_each_fold_of_the_initial_model() {
    let ((x, y), context) = (create_regression_data(), ExecutionContext::default());
    let (data, table) = (Dataset::new(x.view()).unwrap(), Table::from(x.view()));
    let target = TweedieRegression { y: y.view(), power: 1.5 };
    let tree = TreeParams { max_depth: Some(1), ..TreeParams::default() };
    let create_params = |max_rounds, seed| BoostingParams {
        max_rounds,
        seed,
        subsample: 1.0,
        tree: tree.clone(),
        ..BoostingParams::default()
    };
    let [initial, whole] = [3, 8].map(|rounds| {
        BoostedTrees::fit(&data, &target, &create_params(rounds, 0), &context).unwrap()
    });
    let fit_residuals = |params| {
        let job = BoostingJob { params, initial: Some(&initial) };
        BoostedTrees::fit_each(&data, &target, &[job], &context).map(|mut models| models.remove(0))
    };
    let residual = fit_residuals(create_params(5, 1)).unwrap();
    let predict =
        |model: &BoostedTrees| model.predict(Query::out_of_bag(&table), &context).unwrap();
    assert_all_close(&(predict(&initial) + predict(&residual)), &predict(&whole));

    let other_folds = BoostingParams { fold_count: 3, ..create_params(5, 0) };
    let error = fit_residuals(other_folds).unwrap_err();
    assert!(error.to_string().contains("fold_count"));
}
