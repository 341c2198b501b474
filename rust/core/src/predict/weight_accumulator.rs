//! Summing the sparse leaf vectors that one row reaches, to obtain its forest weights.

use super::leaf_indices::LeafIndices;
use crate::model::Leaves;
use crate::util::ensure_len;

/// A sparse accumulator: a dense array of sums with a two-level bit set of its nonzero entries.
///
/// One row costs time proportional to the size of its leaves, not to the length of the array, and
/// the indices come out sorted. The sums and both bit sets are zero between rows.
pub(crate) struct ForestWeightAccumulator {
    sums: Vec<f64>,
    /// A bit for each entry of `sums` that has been written.
    entry_bits: Vec<u64>,
    /// A bit for each nonzero word of `entry_bits`.
    word_bits: Vec<u64>,
    output: Vec<(u32, f64)>,
}

/// Clears `bits`, and yields `offset` plus the position of each bit that was set.
#[inline(always)]
fn take_set_bits(bits: &mut u64, offset: usize) -> impl Iterator<Item = usize> + use<> {
    let mut bits = std::mem::take(bits);
    std::iter::from_fn(move || {
        let index = (bits != 0).then(|| offset + bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(index)
    })
}

/// Sets the bits of the entry `index` in both levels of the bit set.
#[inline(always)]
fn mark_entry(entry_bits: &mut [u64], word_bits: &mut [u64], index: usize) {
    if entry_bits[index / 64] == 0 {
        word_bits[index / (64 * 64)] |= 1 << (index / 64 % 64);
    }
    entry_bits[index / 64] |= 1 << (index % 64);
}

impl ForestWeightAccumulator {
    pub fn new(width: usize) -> Self {
        Self {
            sums: vec![0.0; width],
            entry_bits: vec![0; width.div_ceil(64)],
            word_bits: vec![0; width.div_ceil(64 * 64)],
            output: vec![],
        }
    }

    /// Sums the leaf vectors of `row` over the trees, and returns (index, sum) pairs in ascending
    /// order. A leaf is omitted if `is_excluded(leaves, leaf)` returns true.
    pub fn sum_leaves<'a>(
        &mut self,
        tree_leaves: impl Iterator<Item = &'a Leaves> + Clone,
        leaf_indices: &LeafIndices,
        row: usize,
        mut is_excluded: impl FnMut(&'a Leaves, usize) -> bool,
    ) -> &mut [(u32, f64)] {
        let (sums, entry_bits) = (&mut self.sums[..], &mut self.entry_bits[..]);
        let word_bits = &mut self.word_bits[..];
        let row_leaves = tree_leaves.zip(leaf_indices.iter_trees().map(|leaves| leaves[row]));
        // This loop has no unpredictable branch, so its cache misses overlap.
        row_leaves.clone().for_each(|(leaves, leaf)| leaves.prefetch_leaf(leaf as usize));
        for (leaves, leaf) in row_leaves.filter(|&(_, leaf)| leaf != LeafIndices::SKIPPED) {
            if is_excluded(leaves, leaf as usize) {
                continue;
            }
            leaves.for_each_term(leaf as usize, |index, value| {
                sums[index] += value;
                mark_entry(entry_bits, word_bits, index);
            });
        }
        self.take_marked_sums()
    }

    /// Like [`Self::sum_leaves`], given the items of each leaf. `to_term(item, leaf_len)` returns an
    /// index and a value. A sum of 0 may be omitted.
    #[inline]
    pub fn sum_slices<T: Copy>(
        &mut self,
        leaves: &[&[T]],
        to_term: impl Fn(T, usize) -> (u32, f64),
    ) -> &mut [(u32, f64)] {
        let sums = &mut self.sums[..];
        let terms =
            leaves.iter().flat_map(|items| items.iter().map(|&item| to_term(item, items.len())));
        // With many terms, scanning the whole array costs less than marking them.
        if sums.len() > 2 * leaves.iter().map(|items| items.len()).sum::<usize>() {
            terms.for_each(|(index, value)| {
                sums[index as usize] += value;
                mark_entry(&mut self.entry_bits, &mut self.word_bits, index as usize);
            });
            return self.take_marked_sums();
        }
        terms.for_each(|(index, value)| sums[index as usize] += value);
        let (output, mut len) = (ensure_len(&mut self.output, sums.len()), 0);
        for (index, sum) in (0..).zip(sums) {
            output[len] = (index, *sum);
            len += usize::from(std::mem::take(sum) != 0.0);
        }
        &mut output[..len]
    }

    fn take_marked_sums(&mut self) -> &mut [(u32, f64)] {
        self.output.clear();
        for (block, bits) in self.word_bits.iter_mut().enumerate() {
            for word in take_set_bits(bits, 64 * block) {
                for index in take_set_bits(&mut self.entry_bits[word], 64 * word) {
                    self.output.push((index as u32, std::mem::take(&mut self.sums[index])));
                }
            }
        }
        &mut self.output
    }
}
