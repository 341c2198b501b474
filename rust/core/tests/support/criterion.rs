//! Loss functions and split criteria, computed directly from their definitions.

use std::collections::BTreeMap;

use ndarray::ArrayView1;
use weald::TreeModel;

use super::assert_close;
use super::case::Case;

/// A split criterion that recomputes its sums for every candidate split.
pub trait ReferenceCriterion {
    /// Returns the gain of splitting the rows `parent` into `children`, or `None` if that split is
    /// infeasible.
    fn compute_gain(&self, parent: &[usize], children: [&[usize]; 2]) -> Option<f64>;

    /// Returns an absolute bound on the rounding error of a gain in the node that has `rows`.
    fn compute_tolerance(&self, _rows: &[usize]) -> f64 {
        0.0
    }

    /// Returns whether `gain` is at least `other_gain`, up to rounding error. `None` means that
    /// there is no split, and is less than any gain.
    fn is_at_least(&self, rows: &[usize], gain: Option<f64>, other_gain: Option<f64>) -> bool {
        other_gain.is_none_or(|other_gain| {
            let tolerance = 1e-6 * other_gain + self.compute_tolerance(rows);
            gain.is_some_and(|gain| other_gain - gain <= tolerance)
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    SquaredError,
    Poisson,
    AbsoluteError,
    Gini,
    Entropy,
}

/// The (target, weight) pair of each row of a node.
type WeightedTargets = [(f64, f64)];

fn sum_weighted(targets: &WeightedTargets, term: impl Fn(f64) -> f64) -> f64 {
    targets.iter().map(|&(y, weight)| weight * term(y)).sum()
}

/// Centres on the first target, so that the mean of equal targets is exact.
fn compute_mean(targets: &WeightedTargets) -> f64 {
    targets[0].0 + sum_weighted(targets, |y| y - targets[0].0) / sum_weighted(targets, |_| 1.0)
}

fn compute_median(targets: &WeightedTargets) -> f64 {
    let mut sorted = targets.to_vec();
    sorted.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (half_weight, mut cumulative_weight) = (sum_weighted(targets, |_| 1.0) / 2.0, 0.0);
    let median = sorted.into_iter().find(|(_, weight)| {
        cumulative_weight += weight;
        cumulative_weight >= half_weight
    });
    median.unwrap().0
}

fn compute_class_probabilities(targets: &WeightedTargets) -> BTreeMap<usize, f64> {
    let (mut class_weights, total_weight) = (BTreeMap::new(), sum_weighted(targets, |_| 1.0));
    for &(class, weight) in targets {
        *class_weights.entry(class as usize).or_insert(0.0) += weight;
    }
    class_weights.into_iter().map(|(class, weight)| (class, weight / total_weight)).collect()
}

impl Loss {
    pub fn is_classification(self) -> bool {
        matches!(self, Self::Gini | Self::Entropy)
    }

    /// Returns the total weight times the impurity. Entropy is in bits, as in scikit-learn.
    fn compute_weighted_impurity(self, targets: &WeightedTargets) -> f64 {
        let (mean, total_weight) = (compute_mean(targets), sum_weighted(targets, |_| 1.0));
        let sum_over_classes = |term: fn(f64) -> f64| {
            compute_class_probabilities(targets).into_values().map(term).sum::<f64>()
        };
        match self {
            Self::SquaredError => sum_weighted(targets, |y| (y - mean).powi(2)),
            Self::Poisson => {
                sum_weighted(targets, |y| if y > 0.0 { y * (y / mean).ln() } else { 0.0 })
            }
            Self::AbsoluteError => {
                let median = compute_median(targets);
                sum_weighted(targets, |y| (y - median).abs())
            }
            Self::Gini => total_weight * sum_over_classes(|p| p * (1.0 - p)),
            Self::Entropy => total_weight * sum_over_classes(|p| -p * p.log2()),
        }
    }
}

/// The impurity decrease in one regression or classification tree, subject to the limits on its
/// children's row counts and weights.
pub struct ImpurityCriterion<'a> {
    case: &'a Case,
    /// The weight of each row in the tree's sample.
    weights: Vec<f64>,
    pub total_weight: f64,
    /// The rows of the tree's sample.
    pub rows: Vec<usize>,
}

impl<'a> ImpurityCriterion<'a> {
    pub fn new(case: &'a Case, model: &dyn TreeModel, tree_index: usize) -> Self {
        let weights = model.ensemble().compute_sample_weights(tree_index).unwrap();
        let rows = (0..weights.len()).filter(|&row| weights[row] > 0.0).collect();
        Self { case, total_weight: weights.iter().sum(), weights, rows }
    }

    pub fn sum_weights(&self, rows: &[usize]) -> f64 {
        rows.iter().map(|&row| self.weights[row]).sum()
    }

    /// Returns the weighted mean of `values`, which is indexed by row, over `rows`.
    pub fn compute_mean(&self, values: ArrayView1<f64>, rows: &[usize]) -> f64 {
        compute_mean(&self.list_weighted_targets(values, rows))
    }

    /// Returns the weight of `rows` times their impurity, averaged over the outputs.
    pub fn compute_loss(&self, rows: &[usize]) -> f64 {
        let Case { y, loss, .. } = self.case;
        let compute_output_loss =
            |y| loss.compute_weighted_impurity(&self.list_weighted_targets(y, rows));
        y.columns().into_iter().map(compute_output_loss).sum::<f64>() / y.ncols() as f64
    }

    /// Asserts that a leaf's `prediction` minimises the loss of its `rows` in the first output.
    pub fn assert_optimal_prediction(&self, rows: &[usize], prediction: ArrayView1<f64>) {
        let targets = self.list_weighted_targets(self.case.y.column(0), rows);
        match self.case.loss {
            Loss::SquaredError | Loss::Poisson => {
                assert_close(prediction[0], compute_mean(&targets))
            }
            // The median may not be unique, so compare the losses.
            loss @ Loss::AbsoluteError => assert_close(
                sum_weighted(&targets, |y| (y - prediction[0]).abs()),
                loss.compute_weighted_impurity(&targets),
            ),
            Loss::Gini | Loss::Entropy => {
                for (class, probability) in compute_class_probabilities(&targets) {
                    assert_close(prediction[class], probability);
                }
            }
        }
    }

    fn list_weighted_targets(&self, y: ArrayView1<f64>, rows: &[usize]) -> Vec<(f64, f64)> {
        rows.iter().map(|&row| (y[row], self.weights[row])).collect()
    }

    fn is_child_feasible(&self, parent: &[usize], child: &[usize]) -> bool {
        let Case { y, loss, params, .. } = self.case;
        // A Poisson child needs a positive mean in each output in which its parent has one.
        let has_valid_mean = |y: ArrayView1<f64>| {
            child.iter().any(|&row| y[row] > 0.0) || parent.iter().all(|&row| y[row] == 0.0)
        };
        let min_weight = params.tree.min_weight_fraction_leaf * self.total_weight;
        child.len() >= params.tree.min_samples_leaf
            && child.len() as f64 >= params.tree.min_balance * parent.len() as f64 - 1e-9
            && self.sum_weights(child) >= min_weight * (1.0 - 1e-9)
            && (*loss != Loss::Poisson || y.columns().into_iter().all(has_valid_mean))
    }
}

impl ReferenceCriterion for ImpurityCriterion<'_> {
    fn compute_gain(&self, parent: &[usize], [left, right]: [&[usize]; 2]) -> Option<f64> {
        let is_pure = parent.iter().all(|&row| self.case.y.row(row) == self.case.y.row(parent[0]));
        (!is_pure && self.is_child_feasible(parent, left) && self.is_child_feasible(parent, right))
            .then(|| self.compute_loss(parent) - self.compute_loss(left) - self.compute_loss(right))
    }

    fn compute_tolerance(&self, rows: &[usize]) -> f64 {
        1e-10 * self.compute_loss(rows)
    }
}
