//! Classification forests, whose leaves are class probabilities.

use std::sync::Arc;

use ndarray::{ArrayView1, Axis};
use serde::{Deserialize, Serialize};

use crate::builder::MonotonicTarget;
use crate::criterion::{ClassificationCriterion, Entropy, Gini};
use crate::data::{ClassLabels, Dataset, LeafRows, View};
use crate::model::{LeafEntry, Leaves, Tree};
use crate::predict::{Forest, MeanStrategy, require_averaged_leaves};
use crate::sampling::Sample;
use crate::train::{ForestTrainer, LeafEstimator, Target, TrainingOptions};
use crate::util::{Result, ensure};

/// The split criterion of a classification tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ClassificationLoss {
    /// Gini impurity.
    #[default]
    Gini,
    /// Shannon entropy.
    Entropy,
}

/// A categorical target. A prediction has the class probabilities of each output, concatenated.
#[derive(Clone, Debug)]
pub struct Classification<'a> {
    /// The class labels, starting at 0, with a column for each output.
    pub y: View<'a, u32>,
    /// The number of classes in each output.
    pub class_counts: Vec<usize>,
    /// The split criterion of a forest. Boosting always minimises cross-entropy.
    pub loss: ClassificationLoss,
    /// Whether the classes are reweighted to equal total weight in each tree's sample.
    pub balance_samples: bool,
}

impl<'a> Classification<'a> {
    /// Creates a target with one output, classes from 0 to the largest label, and Gini impurity.
    pub fn new(y: ArrayView1<'a, u32>) -> Self {
        Self {
            class_counts: vec![y.iter().max().map_or(0, |&max_label| max_label as usize + 1)],
            y: y.insert_axis(Axis(1)),
            loss: ClassificationLoss::default(),
            balance_samples: false,
        }
    }

    pub(super) fn validate_labels(&self, data: &Dataset) -> Result<ClassLabels> {
        let labels = ClassLabels::new(self.y, &self.class_counts)?;
        data.check_row_count("y", labels.row_count())?;
        Ok(labels)
    }
}

/// Returns `weights`, rescaled so that each of the `class_count` classes in `labels` has the same
/// total. [`Classification::balance_samples`] does this within each tree's sample.
pub fn balance_class_weights(
    labels: ArrayView1<u32>,
    class_count: usize,
    weights: ArrayView1<f64>,
) -> Result<Vec<f64>> {
    ensure!(
        weights.len() == labels.len(),
        "there are {} weights for {} labels",
        weights.len(),
        labels.len()
    );
    let mut weights = weights.to_vec();
    ClassLabels::new(labels.insert_axis(Axis(1)), &[class_count])?.balance_weights(&mut weights);
    Ok(weights)
}

impl Target for Classification<'_> {
    fn train_forest(&self, trainer: &ForestTrainer) -> Result<Forest> {
        let labels = self.validate_labels(trainer.data)?;
        // With two classes, the mean of the labels is the probability of the second class.
        let is_binary = labels.output_count() == 1 && labels.class_count() <= 2;
        let monotonic_targets: Option<Vec<f64>> = (is_binary
            && !trainer.params.tree.monotonic_cst.is_empty())
        .then(|| labels.output(0).iter().copied().map(f64::from).collect());
        let options = TrainingOptions {
            balanced_classes: self.balance_samples.then_some(&labels),
            monotonic_target: monotonic_targets
                .as_deref()
                .map(|y| MonotonicTarget { y, uses_medians: false }),
            supports_weighted_sampling: true,
            ..TrainingOptions::default()
        };
        let leaf_estimator = ProbabilityLeafEstimator(&labels);
        let strategy = Arc::new(MeanStrategy { output_count: labels.class_count() });
        match self.loss {
            ClassificationLoss::Gini => trainer.train(
                ClassificationCriterion::<Gini>::new(&labels),
                &leaf_estimator,
                strategy,
                &options,
            ),
            ClassificationLoss::Entropy => trainer.train(
                ClassificationCriterion::<Entropy>::new(&labels),
                &leaf_estimator,
                strategy,
                &options,
            ),
        }
    }
}

/// Fills each leaf with the fraction of its weight in each class that is present.
struct ProbabilityLeafEstimator<'a>(&'a ClassLabels);

impl LeafEstimator for ProbabilityLeafEstimator<'_> {
    fn estimate_leaves(&self, leaf_rows: &LeafRows, sample: &Sample) -> Leaves {
        let (labels, weights) = (self.0, &sample.weights[..]);
        let mut starts = Vec::with_capacity(leaf_rows.leaf_count() + 1);
        let mut entries: Vec<LeafEntry> = Vec::with_capacity(leaf_rows.leaf_count());
        let mut class_weights = vec![0.0; labels.class_count()];
        starts.push(0);
        for rows in leaf_rows.iter() {
            for classes in labels.outputs() {
                let index = classes[rows[0] as usize];
                if rows.iter().all(|&row| classes[row as usize] == index) {
                    entries.push(LeafEntry { index, value: 1.0 });
                    continue;
                }
                let (first_entry, mut total_weight) = (entries.len(), 0.0);
                for &row in rows {
                    let index = classes[row as usize];
                    if class_weights[index as usize] == 0.0 {
                        entries.push(LeafEntry { index, value: 0.0 });
                    }
                    class_weights[index as usize] += weights[row as usize];
                    total_weight += weights[row as usize];
                }
                for entry in &mut entries[first_entry..] {
                    entry.value =
                        std::mem::take(&mut class_weights[entry.index as usize]) / total_weight;
                }
            }
            starts.push(entries.len() as u32);
        }
        entries.shrink_to_fit();
        Leaves::Sparse { starts, entries }.densify_if_narrow(labels.class_count())
    }
}

/// Returns a forest that predicts by majority vote: each leaf has probability 1 for the most
/// probable class of each output. `class_counts` has the number of classes in each output.
pub fn convert_to_hard_voting(forest: &Forest, class_counts: &[usize]) -> Result<Forest> {
    let width = require_averaged_leaves(forest, "hard voting")?;
    ensure!(
        class_counts.iter().sum::<usize>() == width && !class_counts.contains(&0),
        "the class counts must be positive and sum to {width}, but they are {class_counts:?}"
    );
    let class_offsets: Vec<u32> = (0..class_counts.len())
        .map(|output| class_counts[..output].iter().sum::<usize>() as u32)
        .collect();
    let mut forest = forest.clone();
    for tree in forest.ensemble.trees.iter_mut().map(Arc::make_mut) {
        let classes =
            find_majority_classes(tree, class_counts).into_iter().zip(class_offsets.iter().cycle());
        let entries = classes
            .map(|(class, offset)| LeafEntry { index: offset + class, value: 1.0 })
            .collect();
        let starts =
            (0..=tree.leaf_count()).map(|leaf| (leaf * class_counts.len()) as u32).collect();
        tree.leaves = Leaves::Sparse { starts, entries }.densify_if_narrow(width);
    }
    Ok(forest)
}

/// Returns the most probable class for each leaf and then each output. Ties go to the lowest class.
pub(crate) fn find_majority_classes(tree: &Tree, class_counts: &[usize]) -> Vec<u32> {
    let mut ends = class_counts.to_vec();
    (1..ends.len()).for_each(|output| ends[output] += ends[output - 1]);
    let mut best = vec![(0.0, 0); tree.leaf_count() * ends.len()];
    for (leaf, best) in best.chunks_mut(ends.len()).enumerate() {
        tree.leaves.for_each_term(leaf, |index, probability| {
            let output = ends.partition_point(|&end| end <= index);
            let class = (index + class_counts[output] - ends[output]) as u32;
            let (best_probability, best_class) = best[output];
            if probability > best_probability
                || (probability == best_probability && class < best_class)
            {
                best[output] = (probability, class);
            }
        });
    }
    best.into_iter().map(|(_, class)| class).collect()
}
