//! The out-of-bag rows of one tree.

use std::ops::Range;

/// A bit set of the rows that are out of bag (OOB) for one tree.
pub(crate) struct OobMask(Vec<u64>);

impl OobMask {
    pub(super) fn from_draw_counts(counts: &[u32]) -> Self {
        // The product gathers the lowest bit of each of eight bytes in the top byte.
        let pack_byte = |flags: &[u8; 8]| {
            (u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
        };
        let pack_word = |counts: &[u32]| {
            let mut flags = [0; 64];
            flags.iter_mut().zip(counts).for_each(|(flag, &count)| *flag = u8::from(count == 0));
            u64::from_le_bytes(std::array::from_fn(|byte| pack_byte(&flags.as_chunks().0[byte])))
        };
        Self(counts.chunks(64).map(pack_word).collect())
    }

    /// Iterates over the out-of-bag rows in `range`, as offsets from its start.
    pub fn iter_range(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        let (mut word_index, mut bits) = (range.start / 64, self.0[range.start / 64]);
        bits &= u64::MAX << (range.start % 64);
        std::iter::from_fn(move || {
            while bits == 0 {
                word_index += 1;
                bits = *self.0.get(word_index).filter(|_| word_index * 64 < range.end)?;
            }
            let row = word_index * 64 + bits.trailing_zeros() as usize;
            bits &= bits - 1;
            (row < range.end).then(|| row - range.start)
        })
    }
}
