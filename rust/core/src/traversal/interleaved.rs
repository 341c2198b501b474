//! Interleaved traversal of the stored trees, for batches that visit few of a tree's nodes.
//!
//! Traversing a tree is a chain of dependent loads, which often miss the cache. This kernel has a
//! *cursor* for each pair of a row and a tree in a *block* of trees, and one cursor in each SIMD
//! lane. A pass moves every active cursor down one level, in separate loops: gather the
//! splits, gather the keys, then compare and compact. Each loop is short, so the loads of many
//! cursors overlap.
//!
//! A cursor is identified by its *tag*, `tree << 16 | row`, with both as offsets in the block. The
//! leaves of a whole block are computed when its first tree is requested.

use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::Arc;

use fearless_simd::{Simd, dispatch, mask32x8, prelude::*, u32x8};
use fearless_simd_macros::simd;
use ndarray::ArrayViewMut2;

use super::kernel::{Kernel, KernelInput};
use crate::data::Column;
use crate::model::{Key, LeafAssignments, Split, SplitLanes, Tree, encode_position};
use crate::util::ensure_len;

const LANES: usize = 8;
/// A block has enough trees for about this many cursors.
const BLOCK_CURSORS: usize = 384;
const ROW_BITS: u32 = 16;

/// Returns the tree and the row of a tag.
#[inline(always)]
fn unpack_tag(tag: u32) -> (usize, usize) {
    ((tag >> ROW_BITS) as usize, tag as u16 as usize)
}

/// Cursors, each with the index of the split or leaf that it has reached. At least [`LANES`]
/// entries of padding follow them.
#[derive(Default)]
struct CursorList {
    len: usize,
    tags: Vec<u32>,
    nodes: Vec<u32>,
}

impl CursorList {
    /// Writes the lanes that `mask` selects from index `start` on, and returns their end.
    #[inline(always)]
    fn store_selected<S: Simd>(
        &mut self,
        start: usize,
        [tags, nodes]: [u32x8<S>; 2],
        mask: mask32x8<S>,
    ) -> usize {
        let (tags, nodes) = (tags.compress(mask), nodes.compress(mask));
        tags.store_slice(&mut self.tags[start..start + LANES]);
        nodes.store_slice(&mut self.nodes[start..start + LANES]);
        start + mask.to_bitmask().count_ones() as usize
    }
}

/// What one vector of cursors compares in a pass.
#[derive(Clone, Copy, Default)]
struct Comparisons<K> {
    splits: SplitLanes<K>,
    /// The index of each key in [`InterleavedTraversal::keys`].
    key_indices: [u32; LANES],
    keys: [K; LANES],
}

/// One thread's traversal state, for one batch of rows at a time.
pub(crate) struct InterleavedTraversal<'a, K> {
    input: KernelInput<'a>,
    /// The table's columns if values are read in place, or else empty.
    columns: &'a [Column<'a>],
    range: Range<usize>,
    /// By row and then by [`Split::feature_and_side`].
    keys: Vec<K>,
    /// By row and then by feature, the slot of a category, or `u32::MAX` for a number.
    category_slots: Vec<u32>,
    /// The trees of the current block.
    block: Range<usize>,
    active: CursorList,
    finished: CursorList,
    comparisons: Vec<Comparisons<K>>,
    /// By tree in the block and then by row.
    block_leaves: Vec<u32>,
}

impl<'a, K: Key> InterleavedTraversal<'a, K> {
    /// If `columns` is empty, each batch is copied from the table, which must be dense.
    pub fn new(input: KernelInput<'a>, columns: &'a [Column<'a>]) -> Self {
        let (range, keys, category_slots, block, active, finished, comparisons, block_leaves) =
            Default::default();
        Self {
            input,
            columns,
            range,
            keys,
            category_slots,
            block,
            active,
            finished,
            comparisons,
            block_leaves,
        }
    }

    fn get_block_trees(&self) -> &'a [Arc<Tree>] {
        &self.input.ensemble.trees[self.block.clone()]
    }

    /// Puts the cursors of the block that starts at `first_tree` at their roots.
    fn start_block(&mut self, first_tree: usize) {
        let (row_count, tree_count) = (self.range.len(), self.input.ensemble.trees.len());
        self.block = first_tree..tree_count.min(first_tree + BLOCK_CURSORS.div_ceil(row_count));
        let (trees, tags) = (self.get_block_trees(), &mut self.active.tags);
        tags.clear();
        tags.reserve(trees.len() * row_count + LANES);
        for (offset, tree) in trees.iter().enumerate() {
            // A tree without splits has only leaf 0, and needs no cursors.
            if !tree.splits.is_empty() {
                let (rows, first_tag) = (self.range.clone(), (offset as u32) << ROW_BITS);
                self.input.selection.append_rows(first_tree + offset, rows, first_tag, tags);
            }
        }
        let cursor_count = tags.len();
        (self.active.len, self.finished.len) = (cursor_count, 0);
        self.active.nodes.clear();
        for list in [&mut self.active, &mut self.finished] {
            list.tags.resize(cursor_count + LANES, 0);
            list.nodes.resize(cursor_count + LANES, 0);
        }
        ensure_len(&mut self.comparisons, cursor_count.div_ceil(LANES));
    }

    #[simd]
    fn find_block_leaves<S: Simd>(&mut self, simd: S) {
        while self.active.len > 0 {
            self.gather_splits(simd);
            self.gather_keys();
            self.advance_cursors(simd);
        }
        let (row_count, CursorList { len, tags, nodes }) = (self.range.len(), &self.finished);
        let trees = self.get_block_trees();
        self.block_leaves.clear();
        self.block_leaves.resize(self.block.len() * row_count, 0);
        for (&tag, &leaf) in tags[..*len].iter().zip(nodes) {
            let (tree, row) = unpack_tag(tag);
            self.block_leaves[tree * row_count + row] = leaf;
            trees[tree].leaves.prefetch_leaf(leaf as usize);
        }
    }

    #[simd]
    #[inline(never)]
    fn gather_splits<S: Simd>(&mut self, simd: S) {
        let (trees, keys_per_row) = (self.get_block_trees(), 2 * self.input.table.column_count());
        let CursorList { len, tags, nodes } = &mut self.active;
        // Padding lanes repeat the first cursor's row and tree.
        let first_tag = tags[0];
        tags[*len..][..LANES].fill(first_tag);
        nodes[*len..][..LANES].fill(0);
        let vectors = tags.as_chunks::<LANES>().0.iter().zip(nodes.as_chunks::<LANES>().0);
        let comparisons = &mut self.comparisons[..len.div_ceil(LANES)];
        for (out, (tags, nodes)) in comparisons.iter_mut().zip(vectors) {
            for lane in 0..LANES {
                let splits = &trees[unpack_tag(tags[lane]).0].splits;
                out.splits.load_lane(lane, splits, nodes[lane] as usize);
            }
        }
        for (out, tags) in comparisons.iter_mut().zip(tags.as_chunks::<LANES>().0) {
            out.splits.unpack(simd);
            let rows = u32x8::load_array(simd, *tags) & u32::from(u16::MAX);
            let columns =
                u32x8::load_array(simd, out.splits.packed) >> Split::MISSING_RIGHT.ilog2();
            out.key_indices = (rows * keys_per_row as u32 + columns).to_array();
        }
    }

    /// This is never inlined, because the compiler might then use gather instructions, which are
    /// slow on many CPUs.
    #[inline(never)]
    fn gather_keys(&mut self) {
        let (trees, features) = (self.get_block_trees(), &self.input.ensemble.categorical_features);
        let (keys, category_slots, columns) =
            (&self.keys[..], &self.category_slots[..], self.columns);
        let comparisons = &mut self.comparisons[..self.active.len.div_ceil(LANES)];
        for (vector, tags) in comparisons.iter_mut().zip(self.active.tags.as_chunks::<LANES>().0) {
            let Comparisons { splits, key_indices, keys: out } = vector;
            if columns.is_empty() && features.is_empty() {
                out.iter_mut()
                    .zip(key_indices)
                    .for_each(|(out, index)| *out = keys[*index as usize]);
                continue;
            }
            for lane in 0..LANES {
                let ((tree, row), packed) = (unpack_tag(tags[lane]), splits.packed[lane]);
                let (order, split) =
                    (&trees[tree].category_order, Split { threshold: (), packed, left: 0 });
                let convert_to_key = |value: f64| {
                    let key = K::from_value(value);
                    select_unpredictable(split.missing_right(), key.move_missing_right(), key)
                };
                out[lane] = if columns.is_empty() {
                    let index = key_indices[lane] as usize;
                    let slot = category_slots[index / 2];
                    let is_number = slot == u32::MAX;
                    let position = order.0[select_unpredictable(is_number, 0, slot) as usize];
                    select_unpredictable(
                        is_number,
                        keys[index],
                        convert_to_key(encode_position(position)),
                    )
                } else {
                    let value = columns[split.feature()].value(self.range.start + row);
                    convert_to_key(features.encode_value(order, split.feature(), value))
                };
            }
        }
    }

    /// Moves each active cursor to a child, and those that reach leaves to the finished list.
    #[simd]
    #[inline(never)]
    fn advance_cursors<S: Simd>(&mut self, simd: S) {
        let (trees, len) = (self.get_block_trees(), self.active.len);
        let (mut active_len, mut finished_len) = (0, self.finished.len);
        for (index, vector) in self.comparisons[..len.div_ceil(LANES)].iter_mut().enumerate() {
            let (start, splits) = (index * LANES, &vector.splits);
            let mut inexact_lanes = splits.find_inexact_lanes(simd);
            let mut is_left = K::compare_lanes(simd, vector.keys, splits.thresholds);
            while inexact_lanes != 0 {
                let lane = inexact_lanes.trailing_zeros() as usize;
                let ((tree, row), node) =
                    (unpack_tag(self.active.tags[start + lane]), self.active.nodes[start + lane]);
                is_left.set(
                    lane,
                    !self.input.sends_right(&trees[tree], node as usize, self.range.start + row),
                );
                inexact_lanes &= inexact_lanes - 1;
            }
            let [packed, left] =
                [u32x8::load_array(simd, splits.packed), u32x8::load_array(simd, splits.left)];
            let side = is_left.select(u32x8::splat(simd, 0), u32x8::splat(simd, 1));
            let is_split = (packed >> side & Split::LEFT_IS_LEAF).simd_eq(0);
            let cursors =
                [u32x8::from_slice(simd, &self.active.tags[start..start + LANES]), left + side];
            let is_in_range =
                u32x8::from_fn(simd, |lane| lane as u32).simd_lt((len - start) as u32);
            active_len = self.active.store_selected(active_len, cursors, is_in_range & is_split);
            finished_len =
                self.finished.store_selected(finished_len, cursors, is_in_range & !is_split);
        }
        (self.active.len, self.finished.len) = (active_len, finished_len);
    }
}

impl<K: Key> Kernel for InterleavedTraversal<'_, K> {
    fn load(&mut self, range: Range<usize>) {
        assert!(range.len() <= 1 << ROW_BITS, "a tag holds the row");
        self.range = range.clone();
        if !self.columns.is_empty() {
            return;
        }
        let shape = (range.len(), self.input.table.column_count());
        let mut values = vec![0.0; shape.0 * shape.1];
        let out = ArrayViewMut2::from_shape(shape, &mut values);
        self.input.table.copy_rows(range, out.expect("the length matches the shape"));
        self.keys.resize(2 * values.len(), K::MIN);
        for (pair, &value) in self.keys.as_chunks_mut().0.iter_mut().zip(&values) {
            let key = K::from_value(value);
            *pair = [key, key.move_missing_right()];
        }
        for feature in self.input.ensemble.categorical_features.iter() {
            self.category_slots.resize(values.len(), u32::MAX);
            for index in (feature.column..values.len()).step_by(shape.1) {
                self.category_slots[index] = feature.get_slot(values[index]);
            }
        }
    }

    fn traverse(&mut self, tree_index: usize, emit: &mut dyn FnMut(&LeafAssignments)) {
        if tree_index == 0 || tree_index == self.block.end {
            self.start_block(tree_index);
            dispatch!(self.input.simd_level, simd => self.find_block_leaves(simd));
        }
        let row_count = self.range.len();
        let leaves = &self.block_leaves[(tree_index - self.block.start) * row_count..][..row_count];
        if self.input.selection.has_all_rows() {
            return emit(&LeafAssignments::Consecutive { first_row: 0, leaves });
        }
        // The finished list is free until the next block.
        let CursorList { tags: rows, nodes: selected_leaves, .. } = &mut self.finished;
        rows.clear();
        self.input.selection.append_rows(tree_index, self.range.clone(), 0, rows);
        selected_leaves.clear();
        selected_leaves.extend(rows.iter().map(|&row| leaves[row as usize]));
        emit(&LeafAssignments::PerRow { rows, leaves: selected_leaves });
    }
}
