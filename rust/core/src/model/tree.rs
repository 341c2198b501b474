//! A fitted tree, stored as flat arrays.

use super::categories::{CategoricalFeatures, CategoryOrder};
use super::leaves::{LeafWeights, Leaves};
use super::split::{NodeRef, Split, iter_subtree};
use super::split_array::SplitArray;

/// One binary decision tree of a [`TreeEnsemble`](crate::TreeEnsemble).
#[derive(Clone, Debug, PartialEq)]
pub struct Tree {
    pub(crate) splits: SplitArray,
    /// The splits that much of the training weight reaches, with each after its parent.
    pub(crate) hot_splits: Box<[u32]>,
    pub(crate) category_order: CategoryOrder,
    pub(crate) leaves: Leaves,
    /// A second, sparse vector for each leaf, in a forest that predicts more than a mean of `leaves`.
    pub(crate) distributions: Option<Box<Leaves>>,
    pub(crate) leaf_weights: LeafWeights,
    /// The (feature, fraction of the tree's total gain) pairs of the features that have splits.
    pub(crate) importance: Vec<(u32, f64)>,
    /// (feature, count) pairs for the splits that separate two values which are equal as `f32`.
    pub(crate) float32_ties: Vec<(u32, u32)>,
}

/// A split is hot if at least this fraction of the training weight reaches it.
const MIN_HOT_FRACTION: f64 = 0.11;
/// In a tree with up to this many splits, all are hot.
const MAX_SMALL_TREE_SPLITS: usize = 31;
const MAX_HOT_SPLITS: usize = 256;

/// Returns [`Tree::hot_splits`].
fn find_hot_splits(splits: &[Split], leaf_weights: &LeafWeights) -> Box<[u32]> {
    let total_weight = leaf_weights.sum(0..splits.len() + 1);
    // Each entry is a node, with the range of its leaves and their weight.
    let mut stack = vec![(NodeRef::root(splits), 0..splits.len() + 1, total_weight)];
    let mut hot_splits = vec![];
    while let Some((node, leaves, weight)) = stack.pop() {
        if let NodeRef::Split(index) = node
            && (weight >= MIN_HOT_FRACTION * total_weight || splits.len() <= MAX_SMALL_TREE_SPLITS)
            && hot_splits.len() < MAX_HOT_SPLITS
        {
            hot_splits.push(index as u32);
            let middle = splits[index].left as usize + 1;
            let (left, right) = (leaves.start..middle, middle..leaves.end);
            let left_weight = if left.len() <= right.len() {
                leaf_weights.sum(left.clone())
            } else {
                weight - leaf_weights.sum(right.clone())
            };
            stack.push((splits[index].child(true), right, weight - left_weight));
            stack.push((splits[index].child(false), left, left_weight));
        }
    }
    hot_splits.into()
}

impl Tree {
    /// Converts `splits` to their compact form. The other arguments are the fields of the same
    /// names.
    pub(crate) fn new(
        mut splits: Vec<Split>,
        (categorical_features, category_order): (&CategoricalFeatures, CategoryOrder),
        leaves: Leaves,
        leaf_weights: LeafWeights,
        importance: Vec<(u32, f64)>,
        float32_ties: Vec<(u32, u32)>,
    ) -> Self {
        categorical_features.narrow_thresholds(&mut splits);
        let hot_splits = find_hot_splits(&splits, &leaf_weights);
        let splits = splits.into();
        Self {
            splits,
            hot_splits,
            category_order,
            leaves,
            distributions: None,
            leaf_weights,
            importance,
            float32_ties,
        }
    }

    /// The number of leaves.
    pub fn leaf_count(&self) -> usize {
        self.splits.len() + 1
    }

    /// The number of splits and leaves.
    pub fn node_count(&self) -> usize {
        2 * self.splits.len() + 1
    }

    /// The number of splits on the longest path.
    pub fn depth(&self) -> usize {
        self.iter_preorder().map(|(_, depth)| depth).max().unwrap_or(0)
    }

    /// Returns the number of stored leaf values. A class that is absent from a leaf is not stored.
    pub fn count_leaf_values(&self) -> usize {
        match &self.leaves {
            Leaves::Dense { values, .. } => values.len(),
            Leaves::Sparse { entries, .. } => entries.len(),
            Leaves::Members { indices, .. } => indices.len(),
        }
    }

    /// The size of the tree in memory.
    pub fn size_in_bytes(&self) -> usize {
        size_of::<Self>()
            + self.splits.size_in_bytes()
            + size_of_val(&*self.hot_splits)
            + size_of_val(&*self.importance)
            + self.category_order.size_in_bytes()
            + self.leaves.size_in_bytes()
            + self.distributions.as_deref().map_or(0, Leaves::size_in_bytes)
            + self.leaf_weights.size_in_bytes()
    }

    pub(crate) fn root(&self) -> NodeRef {
        if self.splits.is_empty() { NodeRef::Leaf(0) } else { NodeRef::Split(0) }
    }

    /// The indices of the leaves in the subtree of `node`.
    pub(crate) fn leaf_range(&self, node: NodeRef) -> std::ops::RangeInclusive<usize> {
        let [first, last] = [false, true].map(|is_right| {
            let mut node = node;
            loop {
                match node {
                    NodeRef::Split(index) => node = self.splits.get(index).child(is_right),
                    NodeRef::Leaf(leaf) => return leaf,
                }
            }
        });
        first..=last
    }

    pub(crate) fn iter_preorder(&self) -> impl Iterator<Item = (NodeRef, usize)> {
        iter_subtree(self.root(), |index| self.splits.get(index))
    }

    /// Folds the tree bottom-up, without recursion. `map_leaf(leaf)` gives the value of a leaf, and
    /// `merge(split_index, left, right)` combines the values of a split's children.
    pub(crate) fn fold<T>(
        &self,
        mut map_leaf: impl FnMut(usize) -> T,
        mut merge: impl FnMut(usize, T, T) -> T,
    ) -> T {
        // The ancestors of the current node, each with its left child's value once that is known.
        let mut path: Vec<(usize, Option<T>)> = vec![];
        let mut node = self.root();
        loop {
            let mut value = loop {
                match node {
                    NodeRef::Leaf(leaf) => break map_leaf(leaf),
                    NodeRef::Split(index) => path.push((index, None)),
                }
                node = self.splits.get(path[path.len() - 1].0).child(false);
            };
            node = loop {
                match path.pop() {
                    None => return value,
                    Some((index, Some(left))) => value = merge(index, left, value),
                    Some((index, None)) => {
                        path.push((index, Some(value)));
                        break self.splits.get(index).child(true);
                    }
                }
            };
        }
    }

    /// Returns each leaf's index among all nodes in preorder, which is scikit-learn's node id.
    pub fn compute_leaf_node_ids(&self) -> Vec<u32> {
        let nodes = self.iter_preorder().zip(0..);
        nodes.filter_map(|((node, _), id)| matches!(node, NodeRef::Leaf(_)).then_some(id)).collect()
    }
}
