//! Leaf values and leaf weights.

use std::collections::BTreeMap;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::leaf_assignments::LeafAssignments;
use crate::data::LeafRows;
use crate::util::{get_address_range, prefetch};

/// A vector of values for each leaf of a tree, in one of three layouts.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Leaves {
    /// Leaf `i` is `values[i * width..][..width]`.
    Dense { width: usize, values: Vec<f64> },
    /// Leaf `i` is zero except for `entries[starts[i]..starts[i + 1]]`. In a [`Tree`](crate::Tree),
    /// every leaf has at least one entry.
    Sparse { starts: Vec<u32>, entries: Vec<LeafEntry> },
    /// Leaf `i` is the uniform distribution over its *members*,
    /// `indices[starts[i]..starts[i + 1]]`, which may repeat.
    Members {
        starts: Vec<u32>,
        indices: Vec<u32>,
        /// What the prediction strategy has precomputed for each large leaf.
        summaries: BTreeMap<usize, Vec<f64>>,
    },
}

/// A nonzero element of a sparse leaf vector.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C, packed(4))]
pub(crate) struct LeafEntry {
    pub index: u32,
    pub value: f64,
}

impl Leaves {
    /// Converts sparse leaves to dense ones, which are faster to add, if those are no larger.
    #[must_use]
    pub fn densify_if_narrow(self, width: usize) -> Self {
        let Self::Sparse { starts, .. } = &self else { return self };
        if width > 2 {
            return self;
        }
        let mut values = vec![0.0; (starts.len() - 1) * width];
        for (leaf, values) in values.chunks_exact_mut(width).enumerate() {
            self.for_each_term(leaf, |index, value| values[index] += value);
        }
        Self::Dense { width, values }
    }

    /// Multiplies every value by `factor`.
    pub fn scale(&mut self, factor: f64) {
        match self {
            Self::Dense { values, .. } => values.iter_mut().for_each(|value| *value *= factor),
            Self::Sparse { entries, .. } => {
                entries.iter_mut().for_each(|entry| entry.value *= factor)
            }
            Self::Members { .. } => unreachable!("only leaves that are averaged can be scaled"),
        }
    }

    /// Adds `vector` to every leaf. The leaves must be dense.
    pub fn add_to_each(&mut self, vector: &[f64]) {
        let Self::Dense { values, .. } = self else { unreachable!("the leaves are not dense") };
        values.iter_mut().zip(vector.iter().cycle()).for_each(|(value, term)| *value += term);
    }

    /// The values of dense leaves, or an empty slice for the other layouts.
    pub fn dense_values(&self) -> &[f64] {
        if let Self::Dense { values, .. } = self { values } else { &[] }
    }

    #[inline(always)]
    pub fn get_summary(&self, leaf: usize) -> Option<&[f64]> {
        let Self::Members { summaries, .. } = self else { return None };
        summaries.get(&leaf).map(Vec::as_slice)
    }

    /// Calls `visit(index, value)` for terms that sum to the leaf's vector. An index may repeat.
    #[inline(always)]
    pub fn for_each_term(&self, leaf: usize, mut visit: impl FnMut(usize, f64)) {
        match self {
            Self::Dense { width, values } => {
                values[leaf * width..][..*width]
                    .iter()
                    .enumerate()
                    .for_each(|(index, &value)| visit(index, value));
            }
            Self::Sparse { starts, entries } => {
                let entries = &entries[starts[leaf] as usize..starts[leaf + 1] as usize];
                entries.iter().for_each(|entry| visit(entry.index as usize, entry.value));
            }
            Self::Members { starts, indices, .. } => {
                let indices = &indices[starts[leaf] as usize..starts[leaf + 1] as usize];
                let probability = 1.0 / indices.len() as f64;
                indices.iter().for_each(|&index| visit(index as usize, probability));
            }
        }
    }

    /// Prefetches the start of a leaf. `leaf` may be out of range.
    #[inline(always)]
    pub fn prefetch_leaf(&self, leaf: usize) {
        prefetch(match self {
            Self::Dense { width, values } => {
                values.as_ptr().wrapping_add(leaf.wrapping_mul(*width)).addr()
            }
            // Most leaves have one entry.
            Self::Sparse { entries, .. } => entries.as_ptr().wrapping_add(leaf).addr(),
            Self::Members { starts, indices, .. } => {
                indices[starts[leaf.min(starts.len() - 1)] as usize..].as_ptr().addr()
            }
        });
    }

    /// The memory of the array that prediction reads the most, for prefetching.
    pub fn address_range(&self) -> Range<usize> {
        match self {
            Self::Dense { values, .. } => get_address_range(values),
            Self::Sparse { entries, .. } => get_address_range(entries),
            Self::Members { starts, .. } => get_address_range(starts),
        }
    }

    /// For each assignment of a row to a leaf, adds the leaf's vector to `out[row * stride..]`.
    /// `stride` must be the length of that vector.
    ///
    /// This is the innermost loop of prediction, so the common cases are specialised.
    #[inline]
    pub fn accumulate(&self, out: &mut [f64], stride: usize, assignments: &LeafAssignments) {
        match (self, *assignments) {
            // A sorted grid over one feature gives consecutive points, whose sums are contiguous.
            (
                Self::Dense { width: 1, values },
                LeafAssignments::Grid { rows, first_row, points, point_count, leaf },
            ) if points.iter().zip(points[0]..).all(|(&a, b)| a == b) => {
                for start in rows.iter().map(|row| (row - first_row) as usize * point_count) {
                    let sums = &mut out[start + points[0] as usize..][..points.len()];
                    sums.iter_mut().for_each(|sum| *sum += values[leaf]);
                }
            }
            (
                Self::Dense { width: 1, values },
                LeafAssignments::SameLeaf { leaf, .. } | LeafAssignments::Grid { leaf, .. },
            ) => {
                let value = values[leaf];
                assignments.for_each(|row, _| out[row] += value);
            }
            (Self::Dense { width: 1, values }, _) => {
                accumulate_dense::<1>(values, out, assignments)
            }
            (Self::Dense { width: 2, values }, _) => {
                accumulate_dense::<2>(values, out, assignments)
            }
            (Self::Dense { width: 3, values }, _) => {
                accumulate_dense::<3>(values, out, assignments)
            }
            // A causal forest with one treatment and one outcome has six moments.
            (Self::Dense { width: 6, values }, _) => {
                accumulate_dense::<6>(values, out, assignments)
            }
            (Self::Dense { width, values }, _) => assignments.for_each(|row, leaf| {
                let values = &values[leaf * width..][..*width];
                out[row * stride..].iter_mut().zip(values).for_each(|(out, value)| *out += value);
            }),
            (
                Self::Sparse { starts, entries },
                LeafAssignments::SameLeaf { leaf, .. } | LeafAssignments::Grid { leaf, .. },
            ) => {
                for &LeafEntry { index, value } in
                    &entries[starts[leaf] as usize..starts[leaf + 1] as usize]
                {
                    let out = &mut out[index as usize..];
                    assignments.for_each(|row, _| out[row * stride] += value);
                }
            }
            // If every leaf is pure, leaf `i` is entry `i` and `starts` need not be read.
            (Self::Sparse { starts, entries }, _) if starts.len() == entries.len() + 1 => {
                let add_entry =
                    |sums: &mut [f64], entry: LeafEntry| sums[entry.index as usize] += entry.value;
                assignments.for_each_chunk(out, stride, |leaf| entries[leaf], add_entry);
            }
            // No leaf is empty and most are pure, so the first entry is added outside the loop.
            (Self::Sparse { starts, entries }, _) => assignments.for_each_chunk(
                out,
                stride,
                #[inline(always)]
                |leaf| {
                    let (end, start) = (starts[leaf + 1], starts[leaf]);
                    (entries[start as usize], start + 1, end)
                },
                #[inline(always)]
                |sums, (first, next, end)| {
                    sums[first.index as usize] += first.value;
                    if next < end {
                        let remaining = entries[next as usize..end as usize].iter();
                        remaining.for_each(|entry| sums[entry.index as usize] += entry.value);
                    }
                },
            ),
            _ => assignments.for_each(|row, leaf| {
                self.for_each_term(leaf, |index, value| out[row * stride + index] += value);
            }),
        }
    }

    pub fn size_in_bytes(&self) -> usize {
        match self {
            Self::Dense { values, .. } => size_of_val(&**values),
            Self::Sparse { starts, entries } => size_of_val(&**starts) + size_of_val(&**entries),
            Self::Members { starts, indices, summaries } => {
                let summary_len: usize = summaries.values().map(Vec::len).sum();
                size_of_val(&**starts) + size_of_val(&**indices) + 8 * summary_len
            }
        }
    }
}

/// [`Leaves::accumulate`] for dense leaves whose width is a constant.
#[inline(never)]
fn accumulate_dense<const WIDTH: usize>(
    values: &[f64],
    out: &mut [f64],
    assignments: &LeafAssignments,
) {
    let leaves = values.as_chunks::<WIDTH>().0;
    assignments.for_each_chunk(
        out,
        WIDTH,
        |leaf| leaves[leaf],
        #[inline(always)]
        |sums, values| {
            sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
        },
    );
}

/// The total weight of each leaf's estimation rows.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum LeafWeights {
    /// The compact form, used when every total is a small integer.
    Counts(Vec<u16>),
    Real(Vec<f64>),
}

impl LeafWeights {
    pub fn new(leaf_rows: &LeafRows, weights: &[f64]) -> Self {
        let sum_weights = |rows: &[u32]| rows.iter().map(|&row| weights[row as usize]).sum();
        Self::from_sums(leaf_rows.iter().map(sum_weights).collect())
    }

    pub fn from_sums(sums: Vec<f64>) -> Self {
        let counts: Vec<u16> = sums.iter().map(|&sum| sum as u16).collect();
        let are_integers = counts
            .iter()
            .zip(&sums)
            .fold(true, |all, (&count, &sum)| all & (f64::from(count) == sum));
        if are_integers { Self::Counts(counts) } else { Self::Real(sums) }
    }

    pub fn from_counts(counts: &[u32]) -> Self {
        if counts.iter().fold(0, |bits, count| bits | count) > u16::MAX.into() {
            return Self::Real(counts.iter().copied().map(f64::from).collect());
        }
        Self::Counts(counts.iter().map(|&count| count as u16).collect())
    }

    pub fn sum(&self, leaves: Range<usize>) -> f64 {
        match self {
            Self::Counts(counts) => {
                counts[leaves].iter().copied().map(u64::from).sum::<u64>() as f64
            }
            Self::Real(weights) => weights[leaves].iter().sum(),
        }
    }

    pub fn get(&self, leaf: usize) -> f64 {
        match self {
            Self::Counts(counts) => counts[leaf].into(),
            Self::Real(weights) => weights[leaf],
        }
    }

    pub fn size_in_bytes(&self) -> usize {
        match self {
            Self::Counts(counts) => size_of_val(&**counts),
            Self::Real(weights) => size_of_val(&**weights),
        }
    }
}
