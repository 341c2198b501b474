//! Path-dependent `TreeSHAP` (Lundberg et al., 2020), evaluated by quadrature in time proportional
//! to leaves × depth, as in Linear `TreeSHAP` (Yu et al., 2022).
//!
//! For a leaf and a feature on its path, let r be the *cover fraction*: the product of the weight
//! fractions of the feature's edges. Let s be 1 if the row follows all those edges, or else 0. The
//! leaf contributes to that feature's SHAP value its value times
//!
//! ```text
//! (s − r) ∫₀¹ Π (rⱼ(1 − t) + sⱼt) dt,   over the path's other features j.
//! ```
//!
//! The integrand is a polynomial, so a Gauss-Legendre rule with half as many points as its degree
//! is exact. One depth-first traversal carries the product down at each quadrature point, and
//! carries the sum over leaves of value × product back up. If a feature occurs again on a path, its
//! new factor replaces the old one, and the edge adds only the difference that this makes.
//!
//! Every row visits every node, so rows are SIMD lanes. The buffers of [`ShapTraversal`] are stacks
//! that are indexed by depth, and entry 0 holds the neutral values r = s = product = 1.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use fearless_simd::{Simd, dispatch, f64x8, prelude::*, u64x8};
use fearless_simd_macros::simd;
use gauss_quad::GaussLegendre;
use ndarray::{Array1, Array3};

use crate::data::Table;
use crate::model::{Key, NodeRef, Split, Tree};
use crate::predict::{BatchPredictor, TreeModel, require_averaged_leaves};
use crate::traversal::{KeyBuffer, TILE_ROWS, estimate_buffer_bytes};
use crate::util::{ExecutionContext, Result, check_memory, ensure, ensure_len};

/// One value for each row of a tile.
type RowVector = [f64; TILE_ROWS];

/// The contribution of each feature to each prediction.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ShapValues {
    /// Indexed by row, feature, and output or class. Their sum over the features, plus
    /// `base_values`, is the prediction.
    pub values: Array3<f64>,
    /// The expected prediction over the trees' training samples, for each output or class.
    pub base_values: Array1<f64>,
}

/// The quantities of one tree that do not depend on the explained rows.
struct TreeSummary {
    /// The total leaf weight below each split.
    weights: Vec<f64>,
    /// The weighted mean of the leaves.
    base_values: Vec<f64>,
    max_depth: usize,
    /// The number of quadrature points: half the maximum number of distinct features on a path.
    point_count: usize,
}

impl TreeSummary {
    fn new(tree: &Tree, width: usize, split_counts: &mut [u32]) -> Self {
        let mut weights = vec![0.0; tree.splits.len()];
        let total = tree.fold(
            |leaf| tree.leaf_weights.get(leaf),
            |index, a, b| {
                weights[index] = a + b;
                a + b
            },
        );
        let mut base_values = vec![0.0; width];
        for leaf in 0..tree.leaf_count() {
            tree.leaves.for_each_term(leaf, |output, value| {
                base_values[output] += tree.leaf_weights.get(leaf) / total * value
            });
        }
        // `split_counts` counts each feature's splits on the current path. The extra root at the
        // end of the loop resets it to zero for the next tree.
        let (mut path, mut distinct_count, mut max_distinct_count, mut max_depth) =
            (Vec::<usize>::new(), 0, 1, 0);
        for (node, depth) in tree.iter_preorder().chain([(NodeRef::Leaf(0), 0)]) {
            for feature in path.drain(depth..) {
                split_counts[feature] -= 1;
                distinct_count -= usize::from(split_counts[feature] == 0);
            }
            if let Some(feature) = node.split_index().map(|index| tree.splits.get(index).feature())
            {
                distinct_count += usize::from(split_counts[feature] == 0);
                split_counts[feature] += 1;
                path.push(feature);
            }
            (max_distinct_count, max_depth) =
                (max_distinct_count.max(distinct_count), max_depth.max(depth));
        }
        Self { weights, base_values, max_depth, point_count: max_distinct_count.div_ceil(2) }
    }

    fn weight(&self, tree: &Tree, node: NodeRef) -> f64 {
        match node {
            NodeRef::Split(index) => self.weights[index],
            NodeRef::Leaf(leaf) => tree.leaf_weights.get(leaf),
        }
    }
}

/// A node on the current path, and the edge that leads to it.
#[derive(Clone, Copy)]
struct PathEntry {
    node: NodeRef,
    visited_children: usize,
    feature: usize,
    /// The cover fraction r of that feature, from the root down to this node.
    cover_fraction: f64,
    /// The depth of the nearest ancestor with the same feature, or 0 if there is none.
    previous_depth: usize,
}

/// The state of the traversal for one batch. The outermost index of each buffer is the depth unless
/// stated otherwise, and the innermost index of a [`RowVector`] buffer is the vector of rows.
#[derive(Default)]
struct ShapTraversal<'a> {
    /// The group of each column. The traversal treats a group as one feature.
    groups: &'a [usize],
    vector_count: usize,
    path: Vec<PathEntry>,
    /// For each feature, the depth of its last entry on the path, or 0.
    last_depths: Vec<usize>,
    /// The indicator s of the feature at each depth.
    follows: Vec<RowVector>,
    /// By depth and quadrature point: the product of the factors on the path.
    products: Vec<RowVector>,
    /// By depth, output and point: the sum of value × product over the leaves visited below.
    sums: Vec<RowVector>,
    /// By depth and point: the multiplier of the sum, if s stays 1 and if s becomes 0 at this edge.
    coefficients: Vec<[f64; 2]>,
    /// By depth and output: whether `sums` has been written. Deep nodes have few classes, so
    /// most outputs are skipped. All entries are false between trees.
    has_sums: Vec<bool>,
    /// By feature and output: the SHAP values, summed over the trees so far.
    values: Vec<RowVector>,
}

impl ShapTraversal<'_> {
    #[simd]
    fn add_tree<S: Simd>(
        &mut self,
        simd: S,
        tree: &Tree,
        summary: &TreeSummary,
        rule: &[(f64, f64)],
        buffer: &KeyBuffer<u64>,
    ) {
        let (depth_count, size) = (summary.max_depth + 1, rule.len() * self.vector_count);
        ensure_len(&mut self.follows, depth_count * self.vector_count)[..self.vector_count]
            .fill([1.0; 8]);
        ensure_len(&mut self.products, depth_count * size)[..size].fill([1.0; 8]);
        ensure_len(&mut self.sums, depth_count * size * summary.base_values.len());
        ensure_len(&mut self.has_sums, depth_count * summary.base_values.len());
        ensure_len(&mut self.coefficients, depth_count * rule.len());
        self.path.push(PathEntry {
            node: tree.root(),
            visited_children: 0,
            feature: 0,
            cover_fraction: 1.0,
            previous_depth: 0,
        });
        while let Some(&PathEntry { node, visited_children, .. }) = self.path.last() {
            match node {
                NodeRef::Split(index) if visited_children < 2 => {
                    let (split, is_right) = (&tree.splits.get(index), visited_children == 1);
                    let ratio =
                        summary.weight(tree, split.child(is_right)) / summary.weights[index];
                    self.descend(simd, (split, is_right, ratio), rule, buffer);
                }
                _ if self.path.len() == 1 => {
                    self.path.clear();
                    self.has_sums[..summary.base_values.len()].fill(false);
                }
                NodeRef::Split(_) => self.ascend(simd, rule.len(), summary.base_values.len()),
                NodeRef::Leaf(leaf) => {
                    let (depth, width) = (self.path.len() - 1, summary.base_values.len());
                    // Centring dense leaves on the base value avoids cancellation in the sums.
                    let is_dense = f64::from(!tree.leaves.dense_values().is_empty());
                    tree.leaves.for_each_term(
                        leaf,
                        #[inline(always)]
                        |output, value| {
                            let value = value - is_dense * summary.base_values[output];
                            let slot = depth * width + output;
                            self.has_sums[slot] = true;
                            for (sum, &product) in self.sums[slot * size..][..size]
                                .iter_mut()
                                .zip(&self.products[depth * size..])
                            {
                                *sum = (f64x8::load_array(simd, product) * value).to_array();
                            }
                        },
                    );
                    self.ascend(simd, rule.len(), summary.base_values.len());
                }
            }
        }
    }

    /// Pushes a child whose weight is `ratio` times that of its parent.
    #[inline(always)]
    fn descend<S: Simd>(
        &mut self,
        simd: S,
        (split, is_right, ratio): (&Split, bool, f64),
        rule: &[(f64, f64)],
        buffer: &KeyBuffer<u64>,
    ) {
        let (depth, feature, vector_count) =
            (self.path.len(), self.groups[split.feature()], self.vector_count);
        let previous_depth = std::mem::replace(&mut self.last_depths[feature], depth);
        let (old_fraction, size) =
            (self.path[previous_depth].cover_fraction, rule.len() * vector_count);
        let cover_fraction = old_fraction * ratio;
        self.path[depth - 1].visited_children += 1;
        self.path.push(PathEntry {
            node: split.child(is_right),
            visited_children: 0,
            feature,
            cover_fraction,
            previous_depth,
        });

        let (load, zero) =
            (|lanes: RowVector| f64x8::load_array(simd, lanes), f64x8::splat(simd, 0.0));
        let (ancestor_follows, follows) = self.follows.split_at_mut(depth * vector_count);
        let (followed, follows) = (
            &ancestor_follows[previous_depth * vector_count..][..vector_count],
            &mut follows[..vector_count],
        );
        let (threshold, offset) =
            (u64::from_value(split.threshold), buffer.create_column_locator()(split) as usize);
        for (tile, (follows, &followed)) in follows.iter_mut().zip(followed).enumerate() {
            let keys = &buffer.keys()[tile * buffer.tile_len() + offset..][..TILE_ROWS];
            let goes_right = u64x8::from_slice(simd, keys).simd_gt(threshold);
            *follows = (if is_right { goes_right } else { !goes_right })
                .select(load(followed), zero)
                .to_array();
        }

        let (parent_products, products) = self.products[(depth - 1) * size..].split_at_mut(size);
        let points =
            products.chunks_exact_mut(vector_count).zip(parent_products.chunks_exact(vector_count));
        for (((products, parent_products), &(t, weight)), coefficients) in
            points.zip(rule).zip(&mut self.coefficients[depth * rule.len()..])
        {
            // The feature's factor replaces the one that it had before this edge.
            let (inverse_old_factor, new_factor) =
                (1.0 / (old_fraction * (1.0 - t) + t), cover_fraction * (1.0 - t) + t);
            let old_coefficient = (1.0 - old_fraction) * inverse_old_factor;
            *coefficients = [
                weight * ((1.0 - cover_fraction) / new_factor - old_coefficient),
                weight * (-1.0 / (1.0 - t) - old_coefficient),
            ];
            let (following_factor, diverging_factor) = (
                zero + new_factor * inverse_old_factor,
                zero + cover_fraction * (1.0 - t) * inverse_old_factor,
            );
            for (((product, &parent_product), &follows), &followed) in
                products.iter_mut().zip(parent_products).zip(&*follows).zip(followed)
            {
                let factor = load(followed).simd_gt(0.0).select(diverging_factor, zero + ratio);
                *product = (load(parent_product)
                    * load(follows).simd_gt(0.0).select(following_factor, factor))
                .to_array();
            }
        }
    }

    /// Pops the deepest node, adds its contribution to the feature of its edge, and adds its sums
    /// to those of its parent.
    #[inline(always)]
    fn ascend<S: Simd>(&mut self, simd: S, point_count: usize, width: usize) {
        let Some(PathEntry { feature, previous_depth, .. }) = self.path.pop() else { return };
        let (depth, vector_count) = (self.path.len(), self.vector_count);
        let size = point_count * vector_count;
        self.last_depths[feature] = previous_depth;
        let (load, zero) =
            (|lanes: RowVector| f64x8::load_array(simd, lanes), f64x8::splat(simd, 0.0));
        let (parent_sums, child_sums) =
            self.sums[(depth - 1) * size * width..].split_at_mut(size * width);
        let coefficients = &self.coefficients[depth * point_count..][..point_count];
        for output in 0..width {
            if !std::mem::take(&mut self.has_sums[depth * width + output]) {
                continue;
            }
            let is_first =
                !std::mem::replace(&mut self.has_sums[(depth - 1) * width + output], true);
            let parent_sums = &mut parent_sums[output * size..][..size];
            let child_sums = &child_sums[output * size..][..size];
            let values =
                &mut self.values[(feature * width + output) * vector_count..][..vector_count];
            for (vector, value) in values.iter_mut().enumerate() {
                let (is_following, mut sum) =
                    (load(self.follows[depth * vector_count + vector]).simd_gt(0.0), zero);
                for (point, &[if_following, if_diverging]) in coefficients.iter().enumerate() {
                    let index = point * vector_count + vector;
                    let (child_sum, parent_sum) =
                        (load(child_sums[index]), &mut parent_sums[index]);
                    sum += child_sum
                        * is_following.select(
                            f64x8::splat(simd, if_following),
                            f64x8::splat(simd, if_diverging),
                        );
                    *parent_sum =
                        (if is_first { child_sum } else { child_sum + load(*parent_sum) })
                            .to_array();
                }
                *value = (load(*value)
                    + sum * load(self.follows[previous_depth * vector_count + vector]))
                .to_array();
            }
        }
    }
}

/// Computes exact path-dependent SHAP values. A feature that is absent from a coalition follows
/// both children of its splits, in proportion to their training weight.
pub fn compute_shap_values(
    model: &dyn TreeModel,
    table: &Table,
    context: &ExecutionContext,
) -> Result<ShapValues> {
    let groups: Vec<_> = (0..model.ensemble().feature_count).collect();
    compute_grouped_shap_values(model, table, &groups, context)
}

/// Like [`compute_shap_values`], with a value for each group of features. `groups` has the index of
/// each feature's group. The features of a group join and leave a coalition together.
pub fn compute_grouped_shap_values(
    model: &dyn TreeModel,
    table: &Table,
    groups: &[usize],
    context: &ExecutionContext,
) -> Result<ShapValues> {
    let (ensemble, width) = (model.ensemble(), require_averaged_leaves(model, "SHAP")?);
    let (feature_count, tree_count) = (ensemble.feature_count, ensemble.trees.len() as f64);
    let group_count = groups.iter().max().map_or(0, |&max| max.saturating_add(1));
    ensure!(
        groups.len() == feature_count && group_count <= feature_count,
        "groups must have an index below {feature_count} for each of the {feature_count} features"
    );
    let summaries = context.map(
        ensemble.trees.iter(),
        || vec![0; feature_count],
        |split_counts, tree| Ok(TreeSummary::new(tree, width, split_counts)),
    )?;
    let mut rules = BTreeMap::new();
    for size in summaries.iter().filter_map(|summary| NonZeroUsize::new(summary.point_count)) {
        rules.entry(size.get()).or_insert_with(|| {
            // Map the rule from [-1, 1] to [0, 1].
            let rule = GaussLegendre::new(size).into_node_weight_pairs();
            rule.iter().map(|&(x, weight)| (x.midpoint(1.0), weight / 2.0)).collect::<Vec<_>>()
        });
    }
    // Limit the batch size so that the state of the traversal stays in cache.
    let get_state_size =
        |summary: &TreeSummary| (summary.max_depth + 1) * summary.point_count * (width.min(3) + 1);
    let max_state_size = summaries.iter().map(get_state_size).max().unwrap_or(1);
    let predictor = BatchPredictor::new(ensemble, width, table.into(), context)?
        .with_max_batch_rows(8 * ((1 << 13) / max_state_size).clamp(1, 8));
    let (stride, columns) = (group_count * width, table.columns());
    let values = predictor.fill_matrix(stride, |batch, out| {
        let row_count = batch.result_count();
        check_memory("a copy of X", &[estimate_buffer_bytes(table, row_count, size_of::<u64>())])?;
        let mut buffer = KeyBuffer::new(table, &columns, ensemble);
        buffer.load(context.simd_level, batch.range.clone());
        let vector_count = row_count.div_ceil(8);
        let mut traversal = ShapTraversal {
            groups,
            vector_count,
            last_depths: vec![0; group_count],
            values: vec![[0.0; 8]; stride * vector_count],
            ..ShapTraversal::default()
        };
        for (tree, summary) in ensemble.trees.iter().zip(&summaries) {
            context.check_cancelled()?;
            buffer.encode_categories(tree);
            dispatch!(context.simd_level, simd => {
                traversal.add_tree(simd, tree, summary, &rules[&summary.point_count], &buffer);
            });
        }
        for (index, sums) in traversal.values.as_flattened().chunks(8 * vector_count).enumerate() {
            (0..row_count).for_each(|row| out[row * stride + index] = sums[row] / tree_count);
        }
        Ok(())
    })?;
    let base_values = Array1::from_shape_fn(width, |output| {
        summaries.iter().map(|summary| summary.base_values[output]).sum::<f64>() / tree_count
    });
    let shape = (table.row_count(), group_count, width);
    let values = values.into_shape_with_order(shape).expect("the length matches the shape");
    Ok(ShapValues { values, base_values })
}
