//! Routing an arbitrary list of rows through one tree, reading their values from the table in
//! place.
//!
//! Each split stably partitions its range of the row list, as in training. The list therefore ends
//! up grouped by leaf from left to right. It has [`SIMD_PADDING`] extra entries while it is
//! partitioned.

use fearless_simd::{Level, Simd, dispatch, f64x8, prelude::*};
use fearless_simd_macros::simd;

use crate::data::{Column, LeafRows};
use crate::model::{CategoricalFeatures, CategoryOrder, NodeRef, Split, Tree};
use crate::util::{SIMD_PADDING, ensure_len, partition_in_place};

/// One thread's scratch space for grouping the rows of a table by leaf.
pub(crate) struct RowRouter<'a> {
    pub simd_level: Level,
    columns: &'a [Column<'a>],
    pub categorical_features: &'a CategoricalFeatures,
    values: Vec<f64>,
    right_masks: Vec<u16>,
    right_rows: Vec<u32>,
}

impl<'a> RowRouter<'a> {
    pub fn new(
        simd_level: Level,
        columns: &'a [Column<'a>],
        categorical_features: &'a CategoricalFeatures,
    ) -> Self {
        Self {
            simd_level,
            columns,
            categorical_features,
            values: vec![],
            right_masks: vec![],
            right_rows: vec![],
        }
    }

    #[inline(always)]
    pub fn sends_right(&self, order: &CategoryOrder, split: &Split, row: u32) -> bool {
        let value = self.columns[split.feature()].value(row as usize);
        split.sends_right(self.categorical_features.encode_value(order, split.feature(), value))
    }

    /// Groups `rows` by the leaf that they reach in `tree`.
    pub fn group_by_leaf(&mut self, tree: &Tree, rows: Vec<u32>) -> LeafRows {
        self.route_and_prune(&tree.splits.to_vec(), &tree.category_order, rows, |_| [true; 2]).1
    }

    /// Groups `rows` by leaf while pruning the tree. Returns the remaining splits and the groups.
    ///
    /// `validate_children` receives the rows of a split's two children, and returns whether each
    /// child is valid. If one is not, its sibling replaces the split and receives all of the
    /// split's rows. If neither is, the child with more rows does.
    pub fn route_and_prune(
        &mut self,
        splits: &[Split],
        order: &CategoryOrder,
        mut rows: Vec<u32>,
        validate_children: impl Fn([&[u32]; 2]) -> [bool; 2],
    ) -> (Vec<Split>, LeafRows) {
        let row_count = rows.len();
        rows.extend([0; SIMD_PADDING]);
        let (mut preorder, mut starts) = (Vec::with_capacity(2 * splits.len() + 1), vec![0]);
        let mut stack = vec![(NodeRef::root(splits), 0..row_count)];
        while let Some((node, range)) = stack.pop() {
            let NodeRef::Split(index) = node else {
                preorder.push(None);
                starts.push(range.end as u32);
                continue;
            };
            let (split, rows_from_start, len) =
                (&splits[index], &mut rows[range.start..], range.len());
            let left_count = self.partition_rows(split, order, rows_from_start, len);
            let (left, right) =
                (range.start..range.start + left_count, range.start + left_count..range.end);
            match validate_children([&rows[left.clone()], &rows[right.clone()]]) {
                [true, true] => {
                    preorder.push(Some(*split));
                    stack.extend([(split.child(true), right), (split.child(false), left)]);
                }
                [false, false] => stack.push((split.child(right.len() > left.len()), range)),
                [_, is_right_valid] => stack.push((split.child(is_right_valid), range)),
            }
        }
        rows.truncate(row_count);
        (Split::from_preorder(&preorder), LeafRows { rows, starts })
    }

    /// Stably partitions the first `len` of `rows` by `split`, and returns the number that go left.
    /// `rows` must have [`SIMD_PADDING`] more entries.
    #[inline]
    pub fn partition_rows(
        &mut self,
        split: &Split,
        order: &CategoryOrder,
        rows: &mut [u32],
        len: usize,
    ) -> usize {
        match len {
            0 => 0,
            1 => usize::from(!self.sends_right(order, split, rows[0])),
            _ => {
                dispatch!(self.simd_level, simd => self.partition_with_simd(simd, split, order, rows, len))
            }
        }
    }

    #[simd]
    fn partition_with_simd<S: Simd>(
        &mut self,
        simd: S,
        split: &Split,
        order: &CategoryOrder,
        rows: &mut [u32],
        len: usize,
    ) -> usize {
        let values = ensure_len(&mut self.values, len.next_multiple_of(16));
        self.columns[split.feature()].read_rows(&rows[..len], values);
        if let Some(feature) = self.categorical_features.find(split.feature()) {
            values[..len].iter_mut().for_each(|value| {
                *value = order.get_split_value(feature, feature.get_rank(*value))
            });
        }
        let right_masks = ensure_len(&mut self.right_masks, len.div_ceil(16));
        for (mask, values) in right_masks.iter_mut().zip(values.as_chunks::<16>().0) {
            *mask = split.compute_right_mask(
                [0, 8].map(|start| f64x8::from_slice(simd, &values[start..start + 8])),
            );
        }
        partition_in_place(simd, right_masks, rows, len, &mut self.right_rows)
    }
}
