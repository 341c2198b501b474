//! Predicated traversal of many rows in lockstep (Asadi, Lin and de Vries, 2014).
//!
//! A step from a node to its child is three loads, a comparison and an add with carry. It has no
//! branch, but it waits for its loads, so several rows take their steps in turn. A leaf is a node
//! whose child is itself, so a row that has finished needs no test either.
//!
//! 1. The tree is *compiled* to an array of [`Node`]s. That is a sequential pass, which also brings
//!    the tree into the cache.
//! 2. Each of the tree's [hot splits](Tree::hot_splits) is applied to whole tiles with SIMD. That
//!    compares every row, but costs about a tenth of a step.
//! 3. The rows of each tile take the same number of steps, enough for most to reach a leaf.
//! 4. The other rows are listed. They take a few more steps, and are listed again, until none is
//!    left.
//!
//! An [inexact](SplitArray::iter_inexact_splits) split is compiled to a *barrier*, which
//! holds rows as a leaf does. Those rows are moved one step with the table's values, and are then
//! listed again.
//!
//! # Layout
//!
//! The children of a split whose [`left`](Split::left) is `i` are nodes `2i + 1` and `2i + 2`.
//! Split `i` and leaf `i` therefore share nodes `2i` and `2i + 1`: exactly one of them is a left
//! child, and that one is in the odd node. The root is node 0.
//!
//! # Invariants
//!
//! Every node's children are in the array, and its column offset is one of the [`KeyBuffer`]'s. The
//! unchecked reads rely on both, and [`compile_tree`] ensures them.

use std::hint::select_unpredictable;
use std::ops::Range;

use bytemuck::{Pod, cast, cast_ref};
use fearless_simd::{Simd, dispatch, prelude::*, u32x8};
use fearless_simd_macros::simd;

use super::kernel::{Kernel, KernelInput};
use super::key_buffer::{GROUP_TILES, KeyBuffer, TILE_ROWS};
use crate::data::Column;
use crate::model::{Key, LeafAssignments, Split, SplitArray, Tree};
use crate::util::{Prefetcher, ensure_len};

/// The number of rows that are finished before the next are started, while they are in cache.
const BLOCK_ROWS: usize = 1024;
/// Tiles are used if at least one row in this many is selected.
const MAX_TILE_SPARSITY: usize = 3;
/// The number of listed rows in lockstep.
const LISTED_LANES: usize = 8;
/// The number of steps between two listings of the unfinished rows.
const ROUND_STEPS: usize = 4;
/// A larger tree does not fit in a core's private cache.
const MAX_CACHED_LEAVES: usize = 1 << 15;
/// The column offset of a barrier. That of a leaf is 0.
const BARRIER_OFFSET: u32 = 1;

/// A node's column offset and left child, as the two halves of one integer.
trait Links: Pod + Default {
    fn pack(column_offset: u32, left: u32) -> Self;
    fn column_offset(&self) -> usize;
    fn left(&self) -> usize;
}

macro_rules! impl_links {
    ($links:ty, $half:ty) => {
        #[allow(clippy::unnecessary_cast, reason = "only one of the half types is u32")]
        impl Links for $links {
            #[inline(always)]
            fn pack(column_offset: u32, left: u32) -> Self {
                cast([column_offset as $half, left as $half])
            }

            #[inline(always)]
            fn column_offset(&self) -> usize {
                cast_ref::<_, [$half; 2]>(self)[0] as usize
            }

            #[inline(always)]
            fn left(&self) -> usize {
                cast_ref::<_, [$half; 2]>(self)[1] as usize
            }
        }
    };
}
impl_links!(u32, u16);
impl_links!([u32; 2], u32);

/// A split, a leaf or a barrier. The last two have the largest threshold, and are their own left
/// children.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Node<K, L> {
    threshold: K,
    links: L,
}

/// Writes the `2 * splits.len() + 2` nodes of a tree. `L` must hold their indices and the buffer's
/// column offsets.
#[simd]
#[inline(never)]
fn compile_tree<S: Simd, K: Key, L: Links>(
    simd: S,
    splits: &SplitArray,
    buffer: &KeyBuffer<K>,
    nodes: &mut [Node<K, L>],
) {
    let (locate_column, split_count) = (buffer.create_column_locator(), splits.len() as u32);
    let pairs = nodes.as_chunks_mut::<2>().0;
    splits.zip_keyed(
        pairs,
        #[inline(always)]
        |index, [even, odd], split: Split<K>| {
            let left = split.left.min(split_count - 1);
            let is_left_child = left < index;
            let links = L::pack(locate_column(&split), 2 * left + 1);
            let leaf_links = L::pack(0, 2 * index + u32::from(!is_left_child));
            even.threshold = select_unpredictable(is_left_child, K::MAX, split.threshold);
            even.links = select_unpredictable(is_left_child, leaf_links, links);
            odd.threshold = select_unpredictable(is_left_child, split.threshold, K::MAX);
            odd.links = select_unpredictable(is_left_child, links, leaf_links);
        },
    );
    for index in splits.iter_inexact_splits::<K>() {
        let side = usize::from(pairs[index][0].threshold == K::MAX);
        let links = L::pack(BARRIER_OFFSET, (2 * index + side) as u32);
        pairs[index][side] = Node { threshold: K::MAX, links };
    }
    let last_leaf = Node { threshold: K::MAX, links: L::pack(0, 2 * split_count) };
    pairs[splits.len()] = [last_leaf; 2];
}

/// A hot split's node, in the form that SIMD needs.
struct HotSplit<K> {
    threshold: K,
    column: usize,
    node_index: u32,
    right_child: u32,
}

/// The node that each row of a batch has reached, and a list of rows that are at splits.
#[derive(Default)]
struct RowStates {
    node_indices: Vec<u32>,
    listed_rows: Vec<u32>,
    /// The splits and the leaves of the next tree. The steps leave memory bandwidth unused.
    next_tree: [Prefetcher; 2],
}

/// A compiled tree with the keys that it was compiled for.
struct CompiledTree<'a, K, L> {
    nodes: &'a [Node<K, L>],
    keys: &'a [K],
    tile_len: usize,
}

impl<K: Key, L: Links> CompiledTree<'_, K, L> {
    /// Moves each lane `step_count` levels down from its node in `indices`. Returns a bit for each
    /// lane that is then at a split.
    ///
    /// # Safety
    ///
    /// `indices` must be nodes of this tree. Each of `row_keys` must point into `self.keys`, and be
    /// followed by at least `tile_len - TILE_ROWS + BARRIER_OFFSET` keys.
    #[inline(always)]
    unsafe fn descend<const LANES: usize>(
        &self,
        indices: &mut [usize; LANES],
        row_keys: [*const K; LANES],
        step_count: usize,
    ) -> u32 {
        // SAFETY: the caller's indices are in range, and so are the children of every node.
        let get_node = |index: usize| unsafe { self.nodes.get_unchecked(index) };
        for _ in 0..step_count {
            for (index, row_keys) in indices.iter_mut().zip(row_keys) {
                let node = get_node(*index);
                // SAFETY: no column offset exceeds the number of keys that follow.
                let key = unsafe { *row_keys.add(node.links.column_offset()) };
                *index = node.links.left() + usize::from(key > node.threshold);
            }
        }
        let mut mask = 0;
        for &index in indices.iter().rev() {
            mask = 2 * mask + u32::from(get_node(index).threshold < K::MAX);
        }
        mask
    }

    /// Moves consecutive `rows` from the root past `hot_splits`. The first row must start a group
    /// of tiles.
    #[simd]
    #[inline(never)]
    fn apply_hot_splits<S: Simd>(
        &self,
        simd: S,
        hot_splits: &[HotSplit<K>],
        rows: Range<usize>,
        states: &mut RowStates,
    ) {
        let (columns, column_count) =
            (self.keys.as_chunks::<TILE_ROWS>().0, self.tile_len / TILE_ROWS);
        let tile_indices = states.node_indices.as_chunks_mut::<TILE_ROWS>().0;
        for first_tile in
            (rows.start / TILE_ROWS..rows.end.div_ceil(TILE_ROWS)).step_by(GROUP_TILES)
        {
            let mut tile_columns = [columns; GROUP_TILES];
            for (tile_columns, tile) in tile_columns.iter_mut().zip(first_tile..) {
                *tile_columns = &columns[tile * column_count..][..column_count];
            }
            let mut indices = [u32x8::splat(simd, 0); GROUP_TILES];
            for &HotSplit { threshold, column, node_index, right_child } in hot_splits {
                for (indices, columns) in indices.iter_mut().zip(tile_columns) {
                    let is_left = K::compare_lanes(simd, columns[column], [threshold; _]);
                    // A true lane of a mask is -1.
                    let children = is_left.to_vector().bitcast::<u32x8<S>>() + right_child;
                    *indices = indices.simd_eq(node_index).select(children, *indices);
                }
            }
            for (out, indices) in tile_indices[first_tile..][..GROUP_TILES].iter_mut().zip(indices)
            {
                *out = indices.to_array();
            }
        }
    }

    /// Moves consecutive `rows` from their nodes. Lists those that are then at splits, and returns
    /// their number. If there are `selected` rows, only those are listed. The first row must start
    /// a group of tiles.
    #[inline(never)]
    fn advance_tiles<const LANES: usize>(
        &self,
        (rows, selected): (Range<usize>, Option<&[u32]>),
        step_count: usize,
        states: &mut RowStates,
    ) -> usize {
        let groups = states.node_indices[rows.start..].as_chunks_mut::<LANES>().0;
        // A bit for each row that is at a split.
        let mut masks = [0_u64; BLOCK_ROWS / 64];
        for (offset, out) in (0..rows.len()).step_by(LANES).zip(groups) {
            for _ in 0..LANES / TILE_ROWS {
                states.next_tree.iter_mut().for_each(Prefetcher::advance);
            }
            let keys = &self.keys[(rows.start + offset) / TILE_ROWS * self.tile_len..];
            let keys = keys[..LANES / TILE_ROWS * self.tile_len + TILE_ROWS].as_ptr();
            let (mut indices, mut row_keys) = ([0; LANES], [keys; LANES]);
            for lane in 0..LANES {
                indices[lane] = out[lane] as usize;
                row_keys[lane] =
                    keys.wrapping_add(lane / TILE_ROWS * self.tile_len + lane % TILE_ROWS);
            }
            // SAFETY: `apply_hot_splits` has set the nodes to ones of this tree, and `keys` has
            // whole tiles and one more column.
            let mask = unsafe { self.descend(&mut indices, row_keys, step_count) };
            masks[offset / 64] |= u64::from(mask) << (offset % 64);
            out.iter_mut().zip(indices).for_each(|(out, index)| *out = index as u32);
        }
        let (listed_rows, mut count) = (&mut states.listed_rows[..], 0);
        if let Some(selected) = selected {
            for &row in selected {
                let offset = row as usize % BLOCK_ROWS;
                listed_rows[count] = row;
                count += (masks[offset / 64] >> (offset % 64) & 1) as usize;
            }
            return count;
        }
        for (mask, start) in masks.into_iter().zip(rows.clone().step_by(64)) {
            let mut bits = mask & u64::MAX >> (start + 64).saturating_sub(rows.end);
            while bits != 0 {
                (listed_rows[count], count) = (start as u32 + bits.trailing_zeros(), count + 1);
                bits &= bits - 1;
            }
        }
        count
    }

    /// Moves the first `count` listed rows from their nodes. Keeps those that are then at splits,
    /// and returns their number.
    #[inline(never)]
    fn advance_listed_rows(
        &self,
        count: usize,
        step_count: usize,
        states: &mut RowStates,
    ) -> usize {
        let (node_indices, rows) = (&mut states.node_indices[..], &mut states.listed_rows[..]);
        assert!(node_indices.len().div_ceil(TILE_ROWS) * self.tile_len < self.keys.len());
        // Unused lanes repeat the last row, and compute the same node for it.
        let last_row = rows[count - 1];
        rows[count..][..LISTED_LANES].fill(last_row);
        let mut new_count = 0;
        for start in (0..count).step_by(LISTED_LANES) {
            let lane_rows: [u32; LISTED_LANES] =
                *rows[start..].first_chunk().expect("the list is padded");
            let (mut indices, mut row_keys) = ([0; LISTED_LANES], [self.keys.as_ptr(); _]);
            for lane in 0..LISTED_LANES {
                let row = lane_rows[lane] as usize;
                let offset = row / TILE_ROWS * self.tile_len + row % TILE_ROWS;
                (indices[lane], row_keys[lane]) =
                    (node_indices[row] as usize, row_keys[lane].wrapping_add(offset));
            }
            // SAFETY: the node of a listed row is the root or a child in this tree. The rows are in
            // range for `node_indices`, so their tiles are in the keys, with more keys after them.
            let mask = unsafe { self.descend(&mut indices, row_keys, step_count) }
                & !(u32::MAX << (count - start).min(LISTED_LANES));
            let (out, mut out_count) = (&mut rows[new_count..][..LISTED_LANES], 0);
            for lane in 0..LISTED_LANES {
                node_indices[lane_rows[lane] as usize] = indices[lane] as u32;
                out[out_count] = lane_rows[lane];
                out_count += (mask >> lane & 1) as usize;
            }
            new_count += out_count;
        }
        new_count
    }
}

/// One thread's traversal state, for one batch of rows at a time.
pub(crate) struct LockstepTraversal<'a, K> {
    buffer: KeyBuffer<'a, K>,
    small_nodes: Vec<Node<K, u32>>,
    large_nodes: Vec<Node<K, [u32; 2]>>,
    hot_splits: Vec<HotSplit<K>>,
    router: BlockRouter<'a>,
}

impl<'a, K: Key> LockstepTraversal<'a, K> {
    pub fn new(input: KernelInput<'a>, columns: &'a [Column<'a>]) -> Self {
        let (range, rows, states, leaves, extra_steps) = Default::default();
        Self {
            buffer: KeyBuffer::new(input.table, columns, input.ensemble),
            small_nodes: vec![],
            large_nodes: vec![],
            hot_splits: vec![],
            router: BlockRouter { input, range, rows, states, leaves, extra_steps },
        }
    }
}

impl<K: Key> Kernel for LockstepTraversal<'_, K> {
    fn load(&mut self, range: Range<usize>) {
        let router = &mut self.router;
        self.buffer.load(router.input.simd_level, range.clone());
        router.states.node_indices.resize(range.len().next_multiple_of(GROUP_TILES * TILE_ROWS), 0);
        router.states.listed_rows.resize(BLOCK_ROWS + LISTED_LANES, 0);
        router.range = range;
    }

    fn traverse(&mut self, tree_index: usize, emit: &mut dyn FnMut(&LeafAssignments)) {
        let Self { buffer, router, .. } = self;
        let KernelInput { ensemble, selection, .. } = router.input;
        if tree_index == 0 || !selection.has_all_rows() {
            router.rows.clear();
            selection.append_rows(tree_index, router.range.clone(), 0, &mut router.rows);
        }
        if let Some(next) = ensemble.trees.get(tree_index + 1)
            && next.leaf_count() <= MAX_CACHED_LEAVES
        {
            router.states.next_tree = [next.splits.address_range(), next.leaves.address_range()]
                .map(|addresses| Prefetcher::new(addresses, router.range.len() / TILE_ROWS));
        }
        let tree = &ensemble.trees[tree_index];
        buffer.encode_categories(tree);
        if buffer.tile_len().max(2 * tree.leaf_count()) <= 1 << u16::BITS {
            router.route_rows(tree, buffer, &mut self.small_nodes, &mut self.hot_splits, emit);
        } else {
            router.route_rows(tree, buffer, &mut self.large_nodes, &mut self.hot_splits, emit);
        }
    }
}

/// The part of the traversal state that does not depend on the types of keys and nodes.
struct BlockRouter<'a> {
    input: KernelInput<'a>,
    range: Range<usize>,
    /// The rows to traverse, as ascending offsets from the start of the batch.
    rows: Vec<u32>,
    states: RowStates,
    leaves: Vec<u32>,
    /// How many more steps than a balanced tree would need the rows take before they are first
    /// listed. It adapts to the trees and rows, and affects only the speed.
    extra_steps: usize,
}

impl BlockRouter<'_> {
    fn route_rows<K: Key, L: Links>(
        &mut self,
        tree: &Tree,
        buffer: &KeyBuffer<K>,
        nodes: &mut Vec<Node<K, L>>,
        hot_splits: &mut Vec<HotSplit<K>>,
        emit: &mut dyn FnMut(&LeafAssignments),
    ) {
        let Self { input, states, leaves, extra_steps, .. } = self;
        let nodes = ensure_len(nodes, 2 * tree.leaf_count());
        dispatch!(input.simd_level, simd => compile_tree(simd, &tree.splits, buffer, nodes));
        let compiled = CompiledTree { nodes, keys: buffer.keys(), tile_len: buffer.tile_len() };
        hot_splits.clear();
        // Tiles are so much faster than lists that they can afford to move unselected rows too.
        let uses_tiles = MAX_TILE_SPARSITY * self.rows.len() >= self.range.len();
        let hot_count = if uses_tiles { tree.hot_splits.len() } else { 0 };
        hot_splits.extend(tree.hot_splits[..hot_count].iter().map(|&index| {
            // If both nodes of the pair hold rows, one is a barrier, and either has no effect.
            let node_index = 2 * index + u32::from(nodes[2 * index as usize].threshold == K::MAX);
            let Node { threshold, links } = &nodes[node_index as usize];
            let (column, right_child) =
                (links.column_offset() / TILE_ROWS, links.left() as u32 + 1);
            HotSplit { threshold: *threshold, column, node_index, right_child }
        }));
        let balanced_steps = (tree.splits.len() / (hot_splits.len() + 1)).bit_width() as usize;
        let has_barriers = tree.splits.iter_inexact_splits::<K>().len() > 0;
        // The nodes of a large tree are further away, so more loads must overlap.
        let advance_tiles = if tree.leaf_count() <= MAX_CACHED_LEAVES {
            CompiledTree::advance_tiles::<TILE_ROWS>
        } else {
            CompiledTree::advance_tiles::<{ 2 * TILE_ROWS }>
        };
        let mut remaining_rows = &self.rows[..];
        while let Some(&first_row) = remaining_rows.first() {
            let step_count = balanced_steps + *extra_steps;
            let first_row = first_row as usize / BLOCK_ROWS * BLOCK_ROWS;
            let end =
                if uses_tiles { self.range.len().min(first_row + BLOCK_ROWS) } else { usize::MAX };
            let row_count =
                remaining_rows.partition_point(|&row| (row as usize) < end).min(BLOCK_ROWS);
            let rows = remaining_rows.split_off(..row_count).expect("the count is in range");
            let mut count = if uses_tiles {
                dispatch!(input.simd_level, simd => {
                    compiled.apply_hot_splits(simd, hot_splits, first_row..end, states)
                });
                if hot_count < tree.splits.len() {
                    let selected = (!input.selection.has_all_rows()).then_some(rows);
                    advance_tiles(&compiled, (first_row..end, selected), step_count, states)
                } else {
                    0
                }
            } else {
                rows.iter().for_each(|&row| states.node_indices[row as usize] = 0);
                states.listed_rows[..rows.len()].copy_from_slice(rows);
                compiled.advance_listed_rows(rows.len(), step_count, states)
            };
            // A step of a listed row costs about three times as much as the first steps.
            let moved_count = if uses_tiles { end - first_row } else { rows.len() };
            if 3 * count > moved_count {
                *extra_steps += 1 + *extra_steps / 8;
            } else if count > 0 && 5 * count < moved_count {
                *extra_steps = extra_steps.saturating_sub(1);
            }
            loop {
                while count > 0 {
                    count = compiled.advance_listed_rows(count, ROUND_STEPS, states);
                }
                for &row in if has_barriers { rows } else { &[] } {
                    let index = &mut states.node_indices[row as usize];
                    if compiled.nodes[*index as usize].links.column_offset() != 0 {
                        let (split_index, table_row) =
                            (*index as usize / 2, self.range.start + row as usize);
                        let is_right = input.sends_right(tree, split_index, table_row);
                        *index = 2 * tree.splits.get(split_index).left + 1 + u32::from(is_right);
                        assert!((*index as usize) < compiled.nodes.len());
                        (states.listed_rows[count], count) = (row, count + 1);
                    }
                }
                if count == 0 {
                    break;
                }
            }
            leaves.clear();
            if input.selection.has_all_rows() {
                leaves.extend(states.node_indices[first_row..end].iter().map(|index| index / 2));
                emit(&LeafAssignments::Consecutive { first_row, leaves });
            } else {
                leaves.extend(rows.iter().map(|&row| states.node_indices[row as usize] / 2));
                emit(&LeafAssignments::PerRow { rows, leaves });
            }
        }
    }
}
