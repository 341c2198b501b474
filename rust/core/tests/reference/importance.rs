//! Impurity, corrected and permutation importance are compared with their definitions.

use ndarray::{Array1, Array2, Array3, ArrayView1, Axis, s};
use proptest::prelude::*;
use weald::explain::{
    EvaluationSet, EvaluationTargets, compute_corrected_importance, compute_impurity_importance,
    compute_node_table, compute_permutation_importance, compute_permutation_shifts,
};
use weald::{ExecutionContext, Forest, Importance, Query, Table, TreeModel};

use crate::support::case::{Case, generate_cases};
use crate::support::criterion::{ImpurityCriterion, Loss, ReferenceCriterion};
use crate::support::tree::ReferenceTree;
use crate::support::{assert_all_close, assert_gains_close, create_seeded_config};

/// Asserts that `actual` has the mean of `tree_importances`, and the standard error of that mean.
#[track_caller]
fn assert_mean_over_trees(actual: &Importance, tree_importances: &[Array1<f64>]) {
    let views: Vec<_> = tree_importances.iter().map(|values| values.view()).collect();
    let importances = ndarray::stack(Axis(0), &views).unwrap();
    assert_gains_close(&actual.values, &importances.mean_axis(Axis(0)).unwrap());
    // Comparing variances avoids the square root, which magnifies rounding error near zero.
    let variances = importances.var_axis(Axis(0), 1.0) / importances.nrows() as f64;
    assert_gains_close(&actual.std_errors.pow2(), &variances);
}

/// Returns each feature's fraction of the impurity decrease, for each tree that has a split.
/// Returns `None` if the splits of a tree have no gain, which leaves its fractions undefined.
fn compute_gain_fractions(case: &Case, forest: &Forest) -> Option<Vec<Array1<f64>>> {
    let mut tree_importances = vec![];
    for tree_index in 0..forest.ensemble().trees().len() {
        let tree = ReferenceTree::new(&case.x, forest, tree_index);
        let criterion = ImpurityCriterion::new(case, forest, tree_index);
        let node_rows = tree.route_rows(&criterion.rows);
        let mut gains = Array1::<f64>::zeros(case.x.ncols());
        for (node, feature, children) in tree.iter_splits() {
            let children = children.map(|child| &node_rows[child][..]);
            gains[feature] += criterion.compute_gain(&node_rows[node], children).unwrap();
        }
        if tree.nodes.len() > 1 {
            (gains.sum() > 1e-6 * criterion.compute_loss(&criterion.rows)).then_some(())?;
            tree_importances.push(&gains / gains.sum());
        }
    }
    Some(tree_importances)
}

/// A forest, with the rows and the feature groups on which its importances are computed.
struct Evaluation {
    case: Case,
    forest: Forest,
    /// Whether each tree is evaluated on its out-of-bag rows, instead of on every row.
    is_out_of_bag: bool,
    /// The weight of each row in the evaluation.
    weights: Array1<f64>,
    feature_groups: Vec<Option<u32>>,
    group_count: usize,
}

impl Evaluation {
    fn new(mut case: Case, is_out_of_bag: bool) -> Self {
        (case.params.n_estimators, case.params.bootstrap) = (3, true);
        // Features 0 and 3 form one group, as do features 1 and 4. Feature 5 is in no group.
        let feature_groups =
            [Some(0), Some(1), Some(2), Some(0), Some(1), None, Some(3)][..case.x.ncols()].to_vec();
        // A held-out evaluation has weights that differ from those of the fit.
        let weights = case.weights.slice(s![..;if is_out_of_bag { 1 } else { -1 }]).to_owned();
        Self {
            forest: case.fit(&ExecutionContext::default()),
            case,
            is_out_of_bag,
            weights,
            group_count: *feature_groups.iter().flatten().max().unwrap() as usize + 1,
            feature_groups,
        }
    }

    fn create_query<'a>(&self, table: &'a Table<'a>) -> Query<'a> {
        if self.is_out_of_bag { Query::out_of_bag(table) } else { table.into() }
    }

    /// Calls `compute_importance` with the crate's form of this evaluation.
    fn run(
        &self,
        compute_importance: impl Fn(&EvaluationSet, &ExecutionContext) -> weald::Result<Importance>,
    ) -> Importance {
        let Self { case, .. } = self;
        let (labels, class_counts) = (case.create_labels(), case.count_classes());
        let targets = if case.loss.is_classification() {
            EvaluationTargets::Labels { labels: labels.view(), class_counts: &class_counts }
        } else {
            EvaluationTargets::Outcomes(case.y.view())
        };
        let table = Table::from(case.x.view());
        let weights = (!self.is_out_of_bag).then(|| self.weights.view());
        let evaluation_set =
            EvaluationSet::new(self.create_query(&table), targets, weights).unwrap();
        compute_importance(&evaluation_set, &ExecutionContext::default()).unwrap()
    }

    fn run_permutation_importance(&self, repeat_count: usize) -> Importance {
        self.run(|evaluation_set, context| {
            compute_permutation_importance(
                &self.forest,
                evaluation_set,
                &self.feature_groups,
                repeat_count,
                0,
                context,
            )
        })
    }

    /// Returns the rows that a tree predicts, including those of zero weight.
    fn list_predicted_rows(&self, tree_index: usize) -> Vec<usize> {
        let draw_counts = self.forest.ensemble().compute_sample_counts(tree_index).unwrap();
        (0..draw_counts.len()).filter(|&row| !self.is_out_of_bag || draw_counts[row] == 0).collect()
    }

    /// Returns the index and the evaluation rows of each tree that has any with a positive weight.
    fn iter_evaluated_trees(&self) -> impl Iterator<Item = (usize, Vec<usize>)> {
        (0..self.forest.ensemble().trees().len()).filter_map(|tree_index| {
            let mut rows = self.list_predicted_rows(tree_index);
            rows.retain(|&row| self.weights[row] > 0.0);
            (!rows.is_empty()).then_some((tree_index, rows))
        })
    }

    fn sum_weights(&self, rows: &[usize]) -> f64 {
        rows.iter().map(|&row| self.weights[row]).sum()
    }

    /// Returns one tree's corrected importance. A split contributes its decrease in squared error,
    /// in which one of the two factors (left mean − right mean) is from the evaluation `rows`.
    fn compute_corrected_gains(&self, tree_index: usize, rows: &[usize]) -> Array1<f64> {
        let tree = ReferenceTree::new(&self.case.x, &self.forest, tree_index);
        let sample = ImpurityCriterion::new(&self.case, &self.forest, tree_index);
        let (training_rows, evaluation_rows) =
            (tree.route_rows(&sample.rows), tree.route_rows(rows));
        let (targets, mut gains) = (self.case.encode_targets(), Array1::zeros(self.group_count));
        for (_, feature, children) in tree.iter_splits() {
            let Some(group) = self.feature_groups[feature] else { continue };
            let [left_weight, right_weight] =
                children.map(|child| self.sum_weights(&evaluation_rows[child]));
            if left_weight == 0.0 || right_weight == 0.0 {
                continue;
            }
            for y in targets.columns() {
                let training_means =
                    children.map(|child| sample.compute_mean(y, &training_rows[child]));
                let evaluation_means = children.map(|child| {
                    let rows = &evaluation_rows[child];
                    rows.iter().map(|&row| self.weights[row] * y[row]).sum::<f64>()
                        / self.sum_weights(rows)
                });
                gains[group as usize] += left_weight * right_weight / (left_weight + right_weight)
                    * (training_means[0] - training_means[1])
                    * (evaluation_means[0] - evaluation_means[1]);
            }
        }
        gains / self.sum_weights(rows) / self.case.y.ncols() as f64
    }

    /// Returns the leaf that `row` reaches if the features of `group` have the values of `donor`.
    fn find_permuted_leaf(
        &self,
        tree: &ReferenceTree,
        row: usize,
        group: usize,
        donor: usize,
    ) -> usize {
        tree.find_leaf(
            |feature| {
                if self.feature_groups[feature] == Some(group as u32) { donor } else { row }
            },
        )
    }

    /// Returns the squared error or the misclassification rate of each node (row of the result) for
    /// each row of the case (column), averaged over the outputs.
    fn compute_node_losses(&self, tree_index: usize) -> Array2<f64> {
        let Case { y, loss, .. } = &self.case;
        let mut predictions = compute_node_table(&self.forest, tree_index).unwrap().values;
        if loss.is_classification() {
            let class_counts = self.case.count_classes();
            predictions =
                Array2::from_shape_fn((predictions.nrows(), y.ncols()), |(node, output)| {
                    let start: usize = class_counts[..output].iter().sum();
                    find_argmax(predictions.slice(s![node, start..start + class_counts[output]]))
                        as f64
                });
        }
        Array2::from_shape_fn((predictions.nrows(), y.nrows()), |(node, row)| {
            let errors = &predictions.row(node) - &y.row(row);
            let losses = if loss.is_classification() {
                errors.mapv(|error| f64::from(error != 0.0))
            } else {
                errors.pow2()
            };
            losses.mean().unwrap()
        })
    }

    /// Returns the increase in a tree's mean loss on `rows` when one row takes a group of features
    /// from a donor. It is indexed by group, then by the indices of the row and donor in `rows`.
    fn compute_loss_increases(&self, tree_index: usize, rows: &[usize]) -> Array3<f64> {
        let tree = ReferenceTree::new(&self.case.x, &self.forest, tree_index);
        let (losses, total_weight) = (self.compute_node_losses(tree_index), self.sum_weights(rows));
        Array3::from_shape_fn((self.group_count, rows.len(), rows.len()), |(group, i, j)| {
            let (row, donor) = (rows[i], rows[j]);
            let permuted_loss = losses[[self.find_permuted_leaf(&tree, row, group, donor), row]];
            self.weights[row] / total_weight
                * (permuted_loss - losses[[tree.find_leaf(|_| row), row]])
        })
    }
}

/// Returns the index of the first maximum.
fn find_argmax(values: ArrayView1<f64>) -> usize {
    (0..values.len()).fold(0, |best, index| if values[index] > values[best] { index } else { best })
}

/// Returns every permutation of `0..length`.
fn list_permutations(length: usize) -> Vec<Vec<usize>> {
    let Some(last) = length.checked_sub(1) else { return vec![vec![]] };
    let insert_last = |shorter: Vec<usize>| {
        (0..length).map(move |index| [&shorter[..index], &[last], &shorter[index..]].concat())
    };
    list_permutations(last).into_iter().flat_map(insert_last).collect()
}

proptest! {
    #![proptest_config(create_seeded_config(200))]

    #[test]
    fn impurity_importance_is_the_mean_fraction_of_the_gain(
        mut case in generate_cases(10..150, None),
    ) {
        case.params.n_estimators = 4;
        let forest = case.fit(&ExecutionContext::default());
        let expected = compute_gain_fractions(&case, &forest).unwrap_or_default();
        prop_assume!(!expected.is_empty());
        assert_mean_over_trees(&compute_impurity_importance(&forest), &expected);
    }

    #[test]
    fn corrected_importance_multiplies_training_and_evaluation_differences(
        case in generate_cases(20..150, None),
        is_out_of_bag: bool,
    ) {
        // The definition is in terms of means, but these leaves are medians.
        prop_assume!(case.loss != Loss::AbsoluteError);
        let evaluation = Evaluation::new(case, is_out_of_bag);
        let Evaluation { forest, feature_groups, .. } = &evaluation;
        let actual = evaluation.run(|evaluation_set, context| {
            compute_corrected_importance(forest, evaluation_set, feature_groups, context)
        });
        let expected: Vec<_> = (evaluation.iter_evaluated_trees())
            .map(|(tree_index, rows)| evaluation.compute_corrected_gains(tree_index, &rows))
            .collect();
        assert_mean_over_trees(&actual, &expected);
    }

    /// The permutation that was drawn is unknown, but five rows have only 120.
    #[test]
    fn permutation_importance_of_one_repeat_is_that_of_some_permutation(
        case in generate_cases(20..100, None),
    ) {
        let mut evaluation = Evaluation::new(case, false);
        evaluation.forest = evaluation.forest.select_tree(0)?;
        evaluation.weights.fill(0.0);
        evaluation.weights.slice_mut(s![..5]).assign(&ndarray::array![1.0, 2.0, 0.5, 3.0, 1.0]);
        let actual = evaluation.run_permutation_importance(1).values;
        let increases = evaluation.compute_loss_increases(0, &[0, 1, 2, 3, 4]);
        let is_match = |donors: &Vec<usize>| {
            increases.outer_iter().zip(&actual).all(|(increases, actual)| {
                let expected: f64 = (0..5).map(|row| increases[[row, donors[row]]]).sum();
                (actual - expected).abs() < 1e-9
            })
        };
        prop_assert!(list_permutations(5).iter().any(is_match), "no permutation gives {actual}");
    }

    /// In a uniform permutation, every row is equally likely to be a row's donor.
    #[test]
    fn permutation_importance_converges_to_the_mean_over_all_donors(
        case in generate_cases(20..40, None),
        is_out_of_bag: bool,
    ) {
        const REPEAT_COUNT: usize = 500;
        let evaluation = Evaluation::new(case, is_out_of_bag);
        let actual = evaluation.run_permutation_importance(REPEAT_COUNT).values;
        let [mut sums, mut variances] = [0; 2].map(|_| Array1::<f64>::zeros(actual.len()));
        for (tree_index, rows) in evaluation.iter_evaluated_trees() {
            let increases = evaluation.compute_loss_increases(tree_index, &rows);
            sums += &(increases.sum_axis(Axis(2)).sum_axis(Axis(1)) / rows.len() as f64);
            // This bounds the variance of one repeat, by Hoeffding's formula for permutation sums.
            let square_sums = increases.pow2().sum_axis(Axis(2)).sum_axis(Axis(1));
            variances += &(square_sums / (rows.len() - 1).max(1) as f64);
        }
        let tree_count = evaluation.iter_evaluated_trees().count() as f64;
        for (group, actual) in actual.into_iter().enumerate() {
            let expected = sums[group] / tree_count;
            let tolerance = 5.0 * (variances[group] / REPEAT_COUNT as f64).sqrt() / tree_count;
            prop_assert!(
                (actual - expected).abs() <= tolerance + 1e-12,
                "expected {expected} ± {tolerance}, got {actual}"
            );
        }
    }

    #[test]
    fn permutation_shifts_are_the_changes_in_the_prediction(
        case in generate_cases(20..100, None),
        is_out_of_bag: bool,
    ) {
        let evaluation = Evaluation::new(case, is_out_of_bag);
        let Evaluation { case, forest, feature_groups, group_count, .. } = &evaluation;
        let (table, row_count) = (Table::from(case.x.view()), case.x.nrows());
        let donors: Vec<u32> =
            (0..row_count).map(|row| ((7 * row + 3) % row_count) as u32).collect();
        let (query, context) = (evaluation.create_query(&table), ExecutionContext::default());
        let actual = compute_permutation_shifts(forest, query, feature_groups, &donors, &context)?;

        let mut sums = Array3::<f64>::zeros((row_count, *group_count, forest.output_count()));
        let mut tree_counts = Array3::<f64>::zeros((row_count, 1, 1));
        for tree_index in 0..forest.ensemble().trees().len() {
            let tree = ReferenceTree::new(&case.x, forest, tree_index);
            let values = compute_node_table(forest, tree_index)?.values;
            for row in evaluation.list_predicted_rows(tree_index) {
                tree_counts[[row, 0, 0]] += 1.0;
                for group in 0..*group_count {
                    let donor = donors[row] as usize;
                    let leaf = evaluation.find_permuted_leaf(&tree, row, group, donor);
                    let shift = &values.row(leaf) - &values.row(tree.find_leaf(|_| row));
                    sums.slice_mut(s![row, group, ..]).scaled_add(1.0, &shift);
                }
            }
        }
        assert_all_close(&actual, &(sums / tree_counts.mapv(|count| count.max(1.0))));
    }
}
