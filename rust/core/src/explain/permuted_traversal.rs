//! Finding the leaves that rows reach when groups of features are permuted, for all groups at once.
//!
//! A permutation gives each row the values of another row, its *donor*, in one group of features.
//! That changes the row's leaf only if a split on its path sends the donor to the other child. So
//! each row traverses the tree once, and a *branch* starts at the first such split of each group. A
//! branch continues with the donor's values in its group and the row's values elsewhere. The cost
//! is proportional to the depth times the number of branches, instead of the number of groups.
//!
//! Rows are processed in batches of at most 256, so a position in the batch fits in one byte. Each
//! pass advances every active [`Cursor`] by one node and compacts the list without conditional
//! jumps, so the cache misses of different rows overlap.

use super::importance::count_feature_groups;
use crate::model::{CategoricalFeatures, Split, Tree, TreeEnsemble};
use crate::predict::Query;
use crate::traversal::RowRouter;
use crate::util::{ExecutionContext, Result, check_memory, ensure, ensure_len};

/// The state of one row or branch.
#[derive(Clone, Copy, Default)]
#[repr(C, align(8))]
struct Cursor {
    /// Bit-packed as `group << 8 | position`, where `position` is the row's index in the batch.
    tag: u32,
    /// Bit-packed as `index << 1 | is_leaf`.
    node: u32,
}

impl Cursor {
    fn position(self) -> usize {
        self.tag as usize % 256
    }

    fn group(self) -> usize {
        self.tag as usize / 256
    }
}

#[inline(always)]
fn pack_child(split: &Split, is_right: bool) -> u32 {
    (split.left + u32::from(is_right)) << 1 | u32::from(split.is_leaf(is_right))
}

struct PermutedTraversal<'a> {
    splits: &'a [Split],
    /// The group of each feature. Features that are never permuted are in the last group.
    groups: &'a [u32],
    group_count: usize,
    /// By position and then by group, whether a branch has started. All false between batches.
    has_diverged: Vec<bool>,
    leaves: Vec<u32>,
    active: Vec<Cursor>,
    branches: Vec<Cursor>,
}

impl PermutedTraversal<'_> {
    /// Finds the leaf of the row of each (row, donor) pair, and starts its branches. Returns the
    /// number of branches.
    #[inline(never)]
    fn traverse_rows(
        &mut self,
        pairs: &[[u32; 2]],
        sends_right: impl Fn(&Split, u32) -> bool,
    ) -> usize {
        let (splits, groups, group_count) = (self.splits, self.groups, self.group_count);
        let has_diverged = &mut self.has_diverged[..];
        let (active, leaves) =
            (ensure_len(&mut self.active, pairs.len()), ensure_len(&mut self.leaves, pairs.len()));
        active.iter_mut().zip(0..).for_each(|(cursor, tag)| *cursor = Cursor { tag, node: 0 });
        let (mut active_count, mut branch_count) = (pairs.len(), 0);
        while active_count > 0 {
            let branches = ensure_len(&mut self.branches, branch_count + active_count);
            for index in 0..std::mem::take(&mut active_count) {
                let Cursor { tag: position, node } = active[index];
                let (split, [row, donor]) = (&splits[node as usize >> 1], pairs[position as usize]);
                let (is_right, is_donor_right) =
                    (sends_right(split, row), sends_right(split, donor));
                let group = groups[split.feature()];
                let has_diverged =
                    &mut has_diverged[position as usize * group_count + group as usize];
                branches[branch_count] =
                    Cursor { tag: group << 8 | position, node: pack_child(split, is_donor_right) };
                branch_count += usize::from((is_right != is_donor_right) & !*has_diverged);
                *has_diverged |= is_right != is_donor_right;

                let node = pack_child(split, is_right);
                (active[active_count], leaves[position as usize]) =
                    (Cursor { tag: position, node }, node >> 1);
                active_count += usize::from(node & 1 == 0);
            }
        }
        branch_count
    }

    /// Advances the branches to their leaves, and stores the finished cursors in `self.active`.
    #[inline(never)]
    fn traverse_branches(
        &mut self,
        pairs: &[[u32; 2]],
        mut active_count: usize,
        sends_right: impl Fn(&Split, u32) -> bool,
    ) {
        let (splits, groups, branches) = (self.splits, self.groups, &mut self.branches[..]);
        let (finished, mut finished_count) = (ensure_len(&mut self.active, active_count + 1), 0);
        let mut is_past_first_pass = false;
        while active_count > 0 {
            for index in 0..std::mem::take(&mut active_count) {
                let mut cursor = branches[index];
                // A branch may start at a leaf, so the first pass only removes finished ones.
                if is_past_first_pass {
                    let (split, pair) =
                        (&splits[cursor.node as usize >> 1], &pairs[cursor.position()]);
                    let donor =
                        pair[usize::from(groups[split.feature()] as usize == cursor.group())];
                    cursor.node = pack_child(split, sends_right(split, donor));
                }
                let is_leaf = cursor.node as usize & 1;
                (finished[finished_count], branches[active_count]) = (cursor, cursor);
                (finished_count, active_count) =
                    (finished_count + is_leaf, active_count + 1 - is_leaf);
            }
            is_past_first_pass = true;
        }
    }

    /// Processes one batch. See [`FeaturePermuter::find_changed_leaves`].
    fn traverse(
        &mut self,
        pairs: &[[u32; 2]],
        sends_right: impl Fn(&Split, u32) -> bool + Copy,
        mut emit: impl FnMut(u32, usize, usize, usize),
    ) {
        ensure_len(&mut self.has_diverged, pairs.len() * self.group_count);
        let count = self.traverse_rows(pairs, sends_right);
        self.traverse_branches(pairs, count, sends_right);
        for cursor in &self.active[..count] {
            let (position, group) = (cursor.position(), cursor.group());
            self.has_diverged[position * self.group_count + group] = false;
            emit(
                pairs[position][0],
                group,
                self.leaves[position] as usize,
                cursor.node as usize >> 1,
            );
        }
    }
}

/// A table whose groups of features can be permuted. All threads use the same one.
pub(super) struct FeaturePermuter<'a> {
    categorical_features: &'a CategoricalFeatures,
    /// The group of each feature, or `group_count` if the feature is never permuted.
    groups: Vec<u32>,
    pub group_count: usize,
    /// A row-major copy of a dense table, which is much faster to read one row at a time.
    row_major: Option<Vec<f64>>,
}

impl<'a> FeaturePermuter<'a> {
    pub fn new(
        ensemble: &'a TreeEnsemble,
        query: Query,
        groups: &[Option<u32>],
        context: &ExecutionContext,
    ) -> Result<Self> {
        query.validate(ensemble, context)?;
        let group_count = count_feature_groups(ensemble, groups)?;
        ensure!(
            group_count < 1 << 24,
            "there must be fewer than 2^24 feature groups, not {group_count}"
        );
        let (table, is_dense) = (query.table, query.table.as_sparse().is_none());
        check_memory("a copy of X", &[table.row_count(), groups.len(), 8 * usize::from(is_dense)])?;
        Ok(Self {
            categorical_features: &ensemble.categorical_features,
            groups: groups.iter().map(|group| group.unwrap_or(group_count as u32)).collect(),
            group_count,
            row_major: is_dense.then(|| table.to_row_major()),
        })
    }

    /// For the (row, donor) `pairs`, calls `emit(row, group, original_leaf, permuted_leaf)` for
    /// each row and group whose leaf changes.
    pub fn find_changed_leaves(
        &self,
        (tree, router): (&Tree, &RowRouter),
        pairs: &[[u32; 2]],
        context: &ExecutionContext,
        mut emit: impl FnMut(u32, usize, usize, usize),
    ) -> Result<()> {
        let (has_diverged, leaves, active, branches) = Default::default();
        let (groups, group_count, stride) =
            (&self.groups[..], self.group_count + 1, self.groups.len());
        let splits = &tree.splits.to_vec();
        let mut traversal = PermutedTraversal {
            splits,
            groups,
            group_count,
            has_diverged,
            leaves,
            active,
            branches,
        };
        let (row_major, order) =
            (self.row_major.as_deref().unwrap_or_default(), &tree.category_order);
        let get_value =
            move |split: &Split, row| row_major[row as usize * stride + split.feature()];
        let get_encoded_value = move |split: &Split, row| {
            self.categorical_features.encode_value(order, split.feature(), get_value(split, row))
        };
        let batch_size = ((1 << 18) / group_count).clamp(8, 256);
        for pairs in pairs.chunks(batch_size).take_while(|_| !tree.splits.is_empty()) {
            context.check_cancelled()?;
            if row_major.is_empty() {
                traversal.traverse(
                    pairs,
                    |split, row| router.sends_right(order, split, row),
                    &mut emit,
                );
            } else if self.categorical_features.is_empty() {
                traversal.traverse(
                    pairs,
                    move |s, row| s.sends_right(get_value(s, row)),
                    &mut emit,
                );
            } else {
                traversal.traverse(
                    pairs,
                    move |s, row| s.sends_right(get_encoded_value(s, row)),
                    &mut emit,
                );
            }
        }
        Ok(())
    }
}
