//! Generalized random forests (Athey, Tibshirani and Wager, 2019), such as causal and instrumental
//! forests, which solve local [`Equations`].
//!
//! A leaf holds the mean moments [J | A] of its rows. A prediction averages the moments over the
//! trees and then solves Jθ = A once, which is much more stable than solving in each leaf.

use std::hint::select_unpredictable;
use std::sync::Arc;

use ndarray::Array2;

use crate::criterion::{MomentCriterion, SingleTreatmentCriterion};
use crate::data::LeafRows;
use crate::equations::{EigenvalueFloor, EquationShape, EquationSystem, Equations, MomentParams};
use crate::model::{Importance, Leaves, NodeRef, Tree, TreeEnsemble, TreeImportance};
use crate::predict::{
    BatchPredictor, Estimates, Forest, LeafIndices, PredictionStrategy, Query, check_half_samples,
    collect_estimates, compute_little_bags_std_errors,
};
use crate::sampling::Sample;
use crate::train::{ChildValidator, ForestTrainer, LeafEstimator, Target, TrainingOptions};
use crate::util::{Error, ExecutionContext, Result, ensure};

/// Heterogeneity importance counts the splits down to this depth, where the root has depth 1.
const MAX_IMPORTANCE_DEPTH: usize = 5;
/// The equations of one treatment and one outcome, with an intercept.
const SINGLE_EFFECT: EquationShape =
    EquationShape { parameter_count: 2, relevant_count: 1, outcome_count: 1, has_intercept: true };

/// The solution of moment equations, such as the effect of a treatment.
#[derive(Clone, Debug)]
pub struct MomentEstimation<'a> {
    /// The equations.
    pub equations: Equations<'a>,
    /// The split criterion and its constraints.
    pub params: MomentParams,
}

impl Target for MomentEstimation<'_> {
    fn train_forest(&self, trainer: &ForestTrainer) -> Result<Forest> {
        let (params, tree_params) = (&self.params, &trainer.params.tree);
        let system = &EquationSystem::new(&self.equations, params.score, trainer.data)?;
        ensure!(
            (0.0..=1.0).contains(&params.min_eigenvalue),
            "min_eigenvalue must be in [0, 1], not {}",
            params.min_eigenvalue
        );
        ensure!(
            tree_params.min_impurity_decrease + tree_params.ccp_alpha == 0.0,
            "min_impurity_decrease and ccp_alpha must be 0 in a forest of moment equations"
        );
        let leaf_estimator = MomentLeafEstimator { system, params };
        let strategy = Arc::new(MomentStrategy {
            shape: system.shape,
            output_scales: system.output_scales.clone(),
            score_scales: system.score_scales.clone(),
        });
        let options = TrainingOptions {
            supports_empty_leaves: true,
            statistic_count: system.shape.output_count(),
            ..TrainingOptions::default()
        };
        // One treatment and one outcome have a faster criterion in closed form.
        match SingleTreatmentCriterion::pack_rows(system, params) {
            Some(rows) => trainer.train(
                SingleTreatmentCriterion::new(&rows, system, params),
                &leaf_estimator,
                strategy,
                &options,
            ),
            None => trainer.train(
                MomentCriterion::new(system, params),
                &leaf_estimator,
                strategy,
                &options,
            ),
        }
    }
}

struct MomentLeafEstimator<'a> {
    system: &'a EquationSystem,
    params: &'a MomentParams,
}

impl MomentLeafEstimator<'_> {
    /// Divides the weighted moments by the draw count, not by the weight, so that sample weights
    /// also act between trees. `shape` is that of the system, and `leaf` must be zero.
    #[inline(always)]
    fn average_moments(
        &self,
        shape: EquationShape,
        rows: &[u32],
        sample: &Sample,
        leaf: &mut [f64],
    ) {
        let (moments, separate_weight) = leaf.split_at_mut(shape.moment_count());
        let mut draw_count = 0;
        for &row in rows {
            let weight = sample.weights[row as usize];
            self.system.add_moments(shape, row, weight, moments);
            separate_weight.iter_mut().for_each(|sum| *sum += weight);
            draw_count += sample.draw_count(row);
        }
        let inverse_count = 1.0 / f64::from(draw_count.max(1));
        leaf.iter_mut().for_each(|sum| *sum *= inverse_count);
    }
}

impl LeafEstimator for MomentLeafEstimator<'_> {
    fn estimate_leaves(&self, leaf_rows: &LeafRows, sample: &Sample) -> Leaves {
        let (shape, width) = (self.system.shape, self.system.shape.leaf_width());
        let mut values = vec![0.0; leaf_rows.leaf_count() * width];
        if shape == SINGLE_EFFECT {
            // Constant sizes keep the sums of the most common case in registers.
            for (leaf, rows) in values.as_chunks_mut().0.iter_mut().zip(leaf_rows.iter()) {
                let mut sums = [0.0; 6];
                self.average_moments(SINGLE_EFFECT, rows, sample, &mut sums);
                *leaf = sums;
            }
        } else {
            for (leaf, rows) in values.chunks_exact_mut(width).zip(leaf_rows.iter()) {
                self.average_moments(shape, rows, sample, leaf);
            }
        }
        Leaves::Dense { width, values }
    }

    /// Enforces `min_samples_arm` and `min_eigenvalue` on the estimation rows.
    fn create_child_validator(
        &self,
        root_rows: &[u32],
        weights: &[f64],
    ) -> Option<ChildValidator<'_>> {
        let Self { system, params } = *self;
        let floor = (params.min_eigenvalue > 0.0).then(|| {
            let (root_moments, _) = system.compute_mean_moments(root_rows, weights);
            EigenvalueFloor::new(system.shape, &root_moments, params.min_eigenvalue)
        });
        Some(Box::new(move |children, weights| {
            let parent_rows = children.concat();
            let parent_weight = parent_rows.iter().map(|&row| weights[row as usize]).sum();
            let means = system.compute_instrument_means(&parent_rows, weights, parent_weight);
            children.map(|rows| {
                let has_both_arms = means.iter().enumerate().all(|(instrument, &mean)| {
                    let below_count =
                        rows.iter().filter(|&&row| system.row(row)[instrument] < mean).count();
                    below_count.min(rows.len() - below_count) >= params.min_samples_arm
                });
                has_both_arms
                    && floor.as_ref().is_none_or(|floor| {
                        let (moments, _) = system.compute_mean_moments(rows, weights);
                        floor.is_satisfied(|index| moments[index])
                    })
            })
        }))
    }
}

/// Solves the mean moments of the leaves that a row reaches. The fields are those of the same names
/// in [`EquationSystem`].
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MomentStrategy {
    pub shape: EquationShape,
    pub output_scales: Vec<f64>,
    pub score_scales: Vec<f64>,
}

impl PredictionStrategy for MomentStrategy {
    fn leaf_width(&self) -> usize {
        self.shape.leaf_width()
    }

    fn output_count(&self) -> usize {
        self.shape.output_count()
    }

    fn predict(
        &self,
        ensemble: &TreeEnsemble,
        query: Query,
        context: &ExecutionContext,
    ) -> Result<Array2<f64>> {
        let predictor = BatchPredictor::new(ensemble, self.leaf_width(), query, context)?;
        predictor.fill_matrix(self.output_count(), |batch, out| {
            let mut moments = vec![0.0; batch.result_count() * self.leaf_width()];
            batch.average_leaves(&mut moments, None)?;
            self.solve_rows(&moments, out, None);
            Ok(())
        })
    }

    /// Uses the delta method: the influence of a tree whose leaf has the moments [Jₗ | Aₗ] is
    /// J⁻¹(Aₗ − Jₗθ).
    fn predict_with_std_errors(
        &self,
        ensemble: &TreeEnsemble,
        query: Query,
        context: &ExecutionContext,
    ) -> Result<Estimates> {
        check_half_samples(ensemble)?;
        let sizes @ (_, output_count) = (self.leaf_width(), self.output_count());
        collect_estimates(ensemble, sizes, query, context, |moments, leaf_indices| {
            let mut values = vec![0.0; leaf_indices.result_count * output_count];
            let mut solutions = vec![0.0; leaf_indices.result_count * solution_width(self.shape)];
            self.solve_rows(&moments, &mut values, Some(&mut solutions));
            let mut residuals = vec![0.0; self.shape.parameter_count];
            let write_tree_influences = |tree: &Tree, leaves: &[u32], out: &mut [f64]| {
                let leaf_values = tree.leaves.dense_values();
                // Constant sizes let the compiler unroll the loops of the most common case.
                if self.shape == SINGLE_EFFECT {
                    write_influences(
                        SINGLE_EFFECT,
                        leaf_values,
                        leaves,
                        &solutions,
                        &mut [0.0; 2],
                        out,
                    );
                } else {
                    write_influences(
                        self.shape,
                        leaf_values,
                        leaves,
                        &solutions,
                        &mut residuals,
                        out,
                    );
                }
            };
            let mut std_errors = compute_little_bags_std_errors(
                ensemble,
                leaf_indices,
                output_count,
                write_tree_influences,
            );
            let scales = self.output_scales.iter().cycle();
            for ((std_error, value), scale) in std_errors.iter_mut().zip(&values).zip(scales) {
                *std_error = if value.is_nan() { f64::NAN } else { *std_error * scale.abs() };
            }
            (values, std_errors)
        })
    }
}

impl MomentStrategy {
    /// Writes each row's estimates, or NaN if its Jacobian is singular. If `solutions` is provided,
    /// also writes each row's solution, in the layout of [`solution_width`].
    fn solve_rows(&self, moments: &[f64], out: &mut [f64], mut solutions: Option<&mut [f64]>) {
        let (shape, width) = (self.shape, self.shape.leaf_width());
        let (d, output_count) = (shape.parameter_count, shape.output_count());
        for (row, (moments, out)) in
            moments.chunks(width).zip(out.chunks_mut(output_count)).enumerate()
        {
            let Some(solution) = shape.solve(moments, moments[shape.weight_index()]) else {
                out.fill(f64::NAN);
                continue;
            };
            for (output, out) in out.iter_mut().enumerate() {
                let (outcome, parameter) =
                    (output / shape.relevant_count, output % shape.relevant_count);
                *out = solution.theta[outcome * d + parameter] * self.output_scales[output];
            }
            let Some(solutions) = &mut solutions else { continue };
            let relevant_inverse = (0..d).flat_map(|column| {
                solution.inverse[column..].iter().step_by(d).take(shape.relevant_count)
            });
            let entries = solution.theta.iter().chain(relevant_inverse);
            let stored = &mut solutions[row * solution_width(shape)..];
            stored.iter_mut().zip(entries).for_each(|(stored, entry)| *stored = *entry);
        }
    }

    /// Appends the heterogeneity of each split in the subtree of `node` to `gains`, and returns the
    /// sum of the subtree's moments.
    fn collect_heterogeneity(
        &self,
        tree: &Tree,
        node: NodeRef,
        depth: usize,
        gains: &mut TreeImportance,
    ) -> Vec<f64> {
        let (shape, width, weight_index) =
            (self.shape, self.shape.leaf_width(), self.shape.weight_index());
        let split = match node {
            NodeRef::Split(index) if depth <= MAX_IMPORTANCE_DEPTH => tree.splits.get(index),
            _ => {
                let mut sums = vec![0.0; width];
                for leaf in tree.leaf_range(node).filter(|&leaf| tree.leaf_weights.get(leaf) > 0.0)
                {
                    let mean_weight = tree.leaves.dense_values()[leaf * width + weight_index];
                    let draw_count = tree.leaf_weights.get(leaf) / mean_weight;
                    tree.leaves
                        .for_each_term(leaf, |index, value| sums[index] += draw_count * value);
                }
                return sums;
            }
        };
        let [left, right] = [false, true].map(|is_right| {
            self.collect_heterogeneity(tree, split.child(is_right), depth + 1, gains)
        });
        let (left_weight, right_weight) = (left[weight_index], right[weight_index]);
        if let (Some(a), Some(b)) =
            (shape.solve(&left, left_weight), shape.solve(&right, right_weight))
        {
            let thetas =
                a.theta.chunks(shape.parameter_count).zip(b.theta.chunks(shape.parameter_count));
            let differences = thetas.flat_map(|(a, b)| {
                self.score_scales.iter().zip(a).zip(b).map(|((scale, a), b)| scale * (a - b))
            });
            let square_sum: f64 = differences.map(|difference| difference * difference).sum();
            let weight =
                left_weight * right_weight / (left_weight + right_weight) / (depth * depth) as f64;
            gains.push((split.feature() as u32, weight * square_sum));
        }
        left.iter().zip(right).map(|(left, right)| left + right).collect()
    }
}

/// The length of a row's stored solution: θ, and then the relevant rows of J⁻¹ in column-major
/// order.
#[inline(always)]
fn solution_width(shape: EquationShape) -> usize {
    shape.parameter_count * (shape.outcome_count + shape.relevant_count)
}

/// Writes the influence of each row's leaf on its unscaled estimates, or NaN if the tree is
/// skipped. `residuals` is scratch space with an entry for each parameter.
#[inline(always)]
fn write_influences(
    shape: EquationShape,
    leaf_values: &[f64],
    leaves: &[u32],
    solutions: &[f64],
    residuals: &mut [f64],
    out: &mut [f64],
) {
    let (d, relevant_count, width) =
        (shape.parameter_count, shape.relevant_count, shape.leaf_width());
    let rows = (out.chunks_exact_mut(shape.output_count()))
        .zip(solutions.chunks_exact(solution_width(shape)));
    for ((out, solution), &leaf) in rows.zip(leaves) {
        let has_leaf = leaf != LeafIndices::SKIPPED;
        out.fill(f64::from_bits(select_unpredictable(has_leaf, 0, f64::NAN.to_bits())));
        // For a single effect, the arithmetic costs less than a mispredicted branch.
        if shape != SINGLE_EFFECT && !has_leaf {
            continue;
        }
        let moments =
            &leaf_values[select_unpredictable(has_leaf, leaf as usize, 0) * width..][..width];
        let (jacobian, alpha) = moments.split_at(d * d);
        let (theta, inverse) = solution.split_at(d * shape.outcome_count);
        for outcome in 0..shape.outcome_count {
            residuals.copy_from_slice(&alpha[outcome * d..][..d]);
            for (column, theta) in jacobian.chunks_exact(d).zip(&theta[outcome * d..][..d]) {
                residuals.iter_mut().zip(column).for_each(|(sum, entry)| *sum -= entry * theta);
            }
            let out = &mut out[outcome * relevant_count..][..relevant_count];
            for (column, residual) in inverse.chunks_exact(relevant_count).zip(&*residuals) {
                out.iter_mut().zip(column).for_each(|(sum, entry)| *sum += entry * residual);
            }
        }
    }
}

/// Returns each feature's fraction of the heterogeneity in a forest of moment equations.
///
/// A split's heterogeneity is the weighted squared difference between the estimates of its
/// children, computed from their estimation rows and divided by the square of the split's depth.
pub fn compute_heterogeneity_importance(
    forest: &Forest,
    context: &ExecutionContext,
) -> Result<Importance> {
    let message = "heterogeneity importance needs a forest of moment equations";
    let strategy: &MomentStrategy =
        forest.strategy.downcast_ref().ok_or_else(|| Error::Invalid(message.into()))?;
    let measure_tree = |(): &mut (), tree: &Arc<Tree>| {
        let mut gains = vec![];
        strategy.collect_heterogeneity(tree, tree.root(), 1, &mut gains);
        let total: f64 = gains.iter().map(|&(_, gain)| gain).sum();
        gains.iter_mut().for_each(|(_, gain)| *gain /= total);
        Ok((total > 0.0).then_some(gains))
    };
    let trees = context.map(forest.ensemble.trees.iter(), || (), measure_tree)?;
    Ok(Importance::from_trees(trees.into_iter().flatten(), forest.ensemble.feature_count))
}
