//! The internal nodes of a tree, and the scalar and SIMD forms of their decision rule.

use fearless_simd::{Simd, f64x8, prelude::*};

/// An internal node, whose threshold is a value or a [`Key`](super::Key).
/// Values up to and including the threshold go left.
///
/// Leaves are numbered from left to right. A split whose left subtree ends at leaf `i` has the
/// children `i` and `i + 1`, each of which indexes the leaves or the splits according to its flag.
/// The root is split 0. No two splits get the same index (Karras, 2012), so `left` locates both
/// children.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C, align(16))]
pub(crate) struct Split<T = f64> {
    pub threshold: T,
    /// Bit-packed as `feature << 3 | missing_right << 2 | right_is_leaf << 1 | left_is_leaf`.
    pub packed: u32,
    /// The index of the left child. The right child has the next index.
    pub left: u32,
}

impl Split {
    pub const LEFT_IS_LEAF: u32 = 1;
    pub const RIGHT_IS_LEAF: u32 = 2;
    pub const MISSING_RIGHT: u32 = 4;
    pub const FLAG_BITS: u32 = 3;

    /// Creates a split without children. [`Split::insert_into`] assigns them.
    pub fn new(feature: u32, threshold: f64, missing_right: bool) -> Self {
        let packed = feature << Self::FLAG_BITS | (u32::from(missing_right) * Self::MISSING_RIGHT);
        Self { threshold, packed, left: 0 }
    }

    /// Stores the split at its index in `splits`, and returns that index. Its left subtree has the
    /// leaves `first..middle`, and its right subtree has `middle..end`.
    #[inline(always)]
    pub(crate) fn insert_into(
        self,
        splits: &mut [Self],
        [first, middle, end]: [u32; 3],
        is_left: bool,
    ) -> usize {
        let leaf_flags = u32::from(middle - first == 1) * Self::LEFT_IS_LEAF
            + u32::from(end - middle == 1) * Self::RIGHT_IS_LEAF;
        let feature_bits = self.packed & !(Self::LEFT_IS_LEAF | Self::RIGHT_IS_LEAF);
        let index = if is_left { end - 1 } else { first } as usize;
        splits[index] = Self { packed: feature_bits | leaf_flags, left: middle - 1, ..self };
        index
    }

    /// Builds the split array of a complete tree from its nodes in preorder, where `None` is a
    /// leaf.
    pub fn from_preorder(nodes: &[Option<Self>]) -> Vec<Self> {
        let (mut splits, mut leaf_count) = (vec![Self::default(); nodes.len() / 2], 0);
        // The ancestors of the current node, each with its first leaf and, once it is known, the
        // first leaf of its right subtree.
        let mut path: Vec<(Self, u32, Option<u32>)> = vec![];
        for &node in nodes {
            if let Some(split) = node {
                path.push((split, leaf_count, None));
                continue;
            }
            leaf_count += 1;
            while let Some((split, first, middle)) = path.pop() {
                let Some(middle) = middle else {
                    path.push((split, first, Some(leaf_count)));
                    break;
                };
                let is_left = path.last().is_some_and(|parent| parent.2.is_none());
                split.insert_into(&mut splits, [first, middle, leaf_count], is_left);
            }
        }
        splits
    }

    #[inline(always)]
    pub fn sends_right(&self, value: f64) -> bool {
        (value > self.threshold) | (value.is_nan() & self.missing_right())
    }

    /// Returns a bit for each of 16 values, which is set if the value goes right.
    #[inline(always)]
    pub fn compute_right_mask<S: Simd>(&self, [low, high]: [f64x8<S>; 2]) -> u16 {
        // NaN fails every comparison, so each side tests for the values that go the other way.
        let threshold = self.threshold;
        if self.missing_right() {
            !(low.simd_le(threshold).narrow(high.simd_le(threshold)).to_bitmask() as u16)
        } else {
            low.simd_gt(threshold).narrow(high.simd_gt(threshold)).to_bitmask() as u16
        }
    }
}

impl<T> Split<T> {
    /// Returns `2 * feature + missing_right`.
    #[inline(always)]
    pub fn feature_and_side(&self) -> usize {
        (self.packed / Split::MISSING_RIGHT) as usize
    }

    #[inline(always)]
    pub fn feature(&self) -> usize {
        (self.packed >> Split::FLAG_BITS) as usize
    }

    #[inline(always)]
    pub fn missing_right(&self) -> bool {
        self.packed & Split::MISSING_RIGHT != 0
    }

    #[inline(always)]
    pub fn is_leaf(&self, is_right: bool) -> bool {
        self.packed >> u32::from(is_right) & Split::LEFT_IS_LEAF != 0
    }

    pub fn child(&self, is_right: bool) -> NodeRef {
        let index = self.left as usize + usize::from(is_right);
        if self.is_leaf(is_right) { NodeRef::Leaf(index) } else { NodeRef::Split(index) }
    }
}

/// The index of a node in a tree's splits or in its leaves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum NodeRef {
    Split(usize),
    Leaf(usize),
}

impl NodeRef {
    pub fn root(splits: &[Split]) -> Self {
        if splits.is_empty() { Self::Leaf(0) } else { Self::Split(0) }
    }

    pub fn split_index(self) -> Option<usize> {
        if let Self::Split(index) = self { Some(index) } else { None }
    }
}

/// Iterates over the (node, depth) pairs in preorder.
pub(crate) fn iter_preorder(splits: &[Split]) -> impl Iterator<Item = (NodeRef, usize)> {
    iter_subtree(NodeRef::root(splits), |index| splits[index])
}

/// Iterates over the (node, depth below `root`) pairs of a subtree in preorder.
pub(super) fn iter_subtree(
    root: NodeRef,
    get_split: impl Fn(usize) -> Split,
) -> impl Iterator<Item = (NodeRef, usize)> {
    let mut stack = vec![(root, 0)];
    std::iter::from_fn(move || {
        let (node, depth) = stack.pop()?;
        if let NodeRef::Split(index) = node {
            let split = get_split(index);
            stack.extend([true, false].map(|is_right| (split.child(is_right), depth + 1)));
        }
        Some((node, depth))
    })
}
