//! The ranks of a dense table as a bit-packed, row-major matrix.
//!
//! Each column is a bit field that is just wide enough for its largest rank. A row is the
//! concatenation of its fields, rounded up to whole bytes. A node reads a random subset of columns
//! for a fixed set of rows, so this layout keeps the node's data in cache whichever columns it
//! samples.
//!
//! Two invariants make reads branch-free:
//!
//! - Every field lies within the little-endian 32-bit word that starts at its first byte, so one
//!   unaligned load, a shift and a mask extract it.
//! - [`PADDING_BYTES`] follow the last row, so a word or a whole vector can be loaded at any row.

use std::ops::Range;

use fearless_simd::{Simd, i32x4, i32x8, prelude::*, u8x16, u32x4, u32x8};

use super::rows::PaddedRows;
use crate::util::{
    ExecutionContext, LANES, Lanes, PREFETCH_DISTANCE, Result, deinterleave_four, prefetch,
};

/// The number of rows that are transposed together, so that they stay in cache.
pub(super) const TILE_ROWS: usize = 128;
/// The number of bytes after the last row, which is the size of the widest vector load.
const PADDING_BYTES: usize = 32;

#[inline(always)]
fn read_word(bytes: &[u8], start: usize) -> u32 {
    u32::from_le_bytes(bytes[start..start + 4].try_into().expect("four bytes"))
}

/// The intermediate form of one column: its ranks, each in as many whole bytes as the largest
/// needs.
pub(super) struct PackedColumn {
    bit_width: u32,
    bytes: Vec<u8>,
}

impl PackedColumn {
    pub fn new(ranks: &[u32]) -> Self {
        let bit_width = ranks.iter().fold(1, |union, rank| union | rank).ilog2() + 1;
        let bytes_per_rank = bit_width.div_ceil(8) as usize;
        let mut bytes = vec![0; ranks.len() * bytes_per_rank + 3];
        for (rank, start) in ranks.iter().zip((0..).step_by(bytes_per_rank)) {
            bytes[start..start + 4].copy_from_slice(&rank.to_le_bytes());
        }
        Self { bit_width, bytes }
    }

    #[inline(always)]
    fn bytes_per_rank(&self) -> usize {
        self.bit_width.div_ceil(8) as usize
    }
}

/// The location of a column in a row: `(word >> shift) & mask`, for the word at offset `byte`.
#[derive(Clone, Copy)]
struct Field {
    byte: u32,
    shift: u32,
    mask: u32,
}

/// The bit-packed ranks of a dense table.
pub(crate) struct PackedRanks {
    fields: Vec<Field>,
    row_count: usize,
    row_bytes: usize,
    bytes: Vec<u8>,
}

impl PackedRanks {
    pub(super) fn new(
        columns: &[&PackedColumn],
        row_count: usize,
        context: &ExecutionContext,
    ) -> Result<Self> {
        let mut end_bit = 0_u64;
        let allocate_field = |&&PackedColumn { bit_width: bits, .. }| {
            let fits_in_word = end_bit % 8 + u64::from(bits) <= 32;
            let start = if fits_in_word { end_bit } else { end_bit.next_multiple_of(8) };
            end_bit = start + u64::from(bits);
            Field { byte: (start / 8) as u32, shift: (start % 8) as u32, mask: !0 >> (32 - bits) }
        };
        let fields: Vec<_> = columns.iter().map(allocate_field).collect();
        let row_bytes = end_bit.div_ceil(8) as usize;
        let mut bytes = vec![0; row_count * row_bytes + PADDING_BYTES];
        let tiles = bytes[..row_count * row_bytes].chunks_mut(TILE_ROWS * row_bytes).enumerate();
        context.map(tiles, Vec::new, |padded: &mut Vec<u8>, (index, tile)| {
            padded.clear();
            padded.resize(tile.len() + 3, 0);
            for (column, field) in columns.iter().zip(&fields) {
                for row in 0..tile.len() / row_bytes {
                    let rank = read_word(
                        &column.bytes,
                        (index * TILE_ROWS + row) * column.bytes_per_rank(),
                    ) & field.mask;
                    let start = row * row_bytes + field.byte as usize;
                    let merged_word = read_word(padded, start) | rank << field.shift;
                    padded[start..start + 4].copy_from_slice(&merged_word.to_le_bytes());
                }
            }
            tile.copy_from_slice(&padded[..tile.len()]);
            Ok(())
        })?;
        Ok(Self { fields, row_count, row_bytes, bytes })
    }

    pub fn row_bytes(&self) -> usize {
        self.row_bytes
    }

    /// Returns a matrix whose row `i` is `rows[i]`.
    pub fn select_rows(&self, rows: &[u32]) -> Self {
        let mut bytes = vec![0; rows.len() * self.row_bytes + PADDING_BYTES];
        // Copies of a fixed size are inlined. The next row overwrites the excess.
        for (index, &row) in rows.iter().enumerate() {
            if let Some(&later_row) = rows.get(index + PREFETCH_DISTANCE) {
                let start = self.bytes.as_ptr().addr() + later_row as usize * self.row_bytes;
                prefetch(start);
                prefetch(start + self.row_bytes - 1);
            }
            for offset in (0..self.row_bytes).step_by(PADDING_BYTES) {
                let source = &self.bytes[row as usize * self.row_bytes + offset..];
                bytes[index * self.row_bytes + offset..][..PADDING_BYTES]
                    .copy_from_slice(&source[..PADDING_BYTES]);
            }
        }
        Self { fields: self.fields.clone(), row_count: rows.len(), bytes, ..*self }
    }

    #[inline(always)]
    pub fn read_ranks<const N: usize>(&self, rows: [u32; N], column: usize) -> [u32; N] {
        let Field { byte, shift, mask } = self.fields[column];
        std::array::from_fn(|lane| {
            read_word(&self.bytes, rows[lane] as usize * self.row_bytes + byte as usize) >> shift
                & mask
        })
    }

    /// Returns a value that exceeds every rank in `column`, and is at most twice the largest.
    #[inline(always)]
    pub fn get_rank_limit(&self, column: usize) -> usize {
        self.fields[column].mask as usize + 1
    }

    /// Like [`Self::gather`], for one column.
    #[inline(always)]
    pub fn gather_column<S: Simd>(
        &self,
        simd: S,
        (rows, chunks): (&PaddedRows, Range<usize>),
        column: usize,
        out: &mut [Lanes<i32>],
    ) {
        assert!(rows.row_limit() <= self.row_count);
        let Field { byte, shift, mask } = self.fields[column];
        for (out, rows) in out[chunks.clone()].iter_mut().zip(&rows.chunks()[chunks]) {
            // SAFETY: the row is less than `row_count`, and `PADDING_BYTES` follow the last.
            let words = u32x8::from_fn(
                simd,
                #[inline(always)]
                |lane| unsafe {
                    let start = self.bytes.as_ptr().add(byte as usize);
                    u32::from_le_bytes(
                        start.add(rows[lane] as usize * self.row_bytes).cast::<[u8; 4]>().read(),
                    )
                },
            );
            out.0 = (words >> shift & mask).cast_signed().to_array();
        }
    }

    /// Writes the ranks in four `columns` of the rows in a range of `chunks`, to the same range of
    /// each slice of `out`. Returns the smallest and the largest rank in each column.
    #[inline(always)]
    pub fn gather<S: Simd>(
        &self,
        simd: S,
        (rows, chunks): (&PaddedRows, Range<usize>),
        columns: [u32; 4],
        out: [&mut [Lanes<i32>]; 4],
    ) -> [i32x4<S>; 2] {
        let ([a, b, c, d], mut range) =
            (out.map(|out| &mut out[chunks.clone()]), RankRange::new(simd));
        self.gather_pairs(
            simd,
            (rows, chunks),
            columns,
            #[inline(always)]
            |index, pairs| {
                for pair in pairs {
                    range.include(pair);
                }
                let [first, second, third, fourth] = deinterleave_four(pairs);
                (a[index].0, b[index].0, c[index].0, d[index].0) =
                    (*first, *second, *third, *fourth);
            },
        );
        range.reduce()
    }

    /// Calls `visit(index, pairs)` for each of `chunks`, with an index that starts at 0. Each vector
    /// of `pairs` has the ranks of two consecutive rows in four `columns`.
    #[inline(always)]
    pub fn gather_pairs<S: Simd>(
        &self,
        simd: S,
        (rows, chunks): (&PaddedRows, Range<usize>),
        columns: [u32; 4],
        visit: impl FnMut(usize, [i32x8<S>; 4]),
    ) {
        assert!(rows.row_limit() <= self.row_count);
        let field = |lane: usize| &self.fields[columns[lane] as usize];
        let fields = [field(0), field(1), field(2), field(3)];
        let starts = u32x4::from_fn(simd, |lane| fields[lane].byte);
        let byte_indices = (starts * 0x0101_0101 + 0x0302_0100).to_bytes();
        let (bytes, row_bytes) = (self.bytes.as_ptr(), self.row_bytes);
        // SAFETY: the row is less than `row_count`. Every read below is of at most `PADDING_BYTES`
        // bytes, and starts within the row. Bounds checks would double the cost.
        let locate =
            |row: u32, offset: usize| unsafe { bytes.add(row as usize * row_bytes + offset) };
        let load = {
            #[inline(always)]
            |row: u32, offset: usize| {
                // SAFETY: see `locate`.
                u8x16::load_array(simd, unsafe { locate(row, offset).cast::<[u8; 16]>().read() })
            }
        };
        let rows = (&rows.chunks()[chunks], visit);
        // A short row needs only a byte shuffle, if the instruction set has a fast one.
        match (row_bytes, S::u8s::LEN) {
            (..=16, 32..) => extract_ranks(
                simd,
                rows,
                fields,
                #[inline(always)]
                |first, second| {
                    let indices = byte_indices.combine(byte_indices);
                    load(first, 0)
                        .combine(load(second, 0))
                        .swizzle_dyn_within_blocks(indices)
                        .bitcast()
                },
            ),
            (..=32, 32..) => extract_ranks(
                simd,
                rows,
                fields,
                #[inline(always)]
                |first, second| {
                    let indices = byte_indices.combine(byte_indices);
                    let shuffle = {
                        #[inline(always)]
                        |offset: usize| {
                            load(first, offset)
                                .combine(load(second, offset))
                                .swizzle_dyn_within_blocks(indices & 15)
                        }
                    };
                    indices.cast_signed().simd_gt(15).select(shuffle(16), shuffle(0)).bitcast()
                },
            ),
            _ => {
                let starts = fields.map(|field| field.byte as usize);
                extract_ranks(
                    simd,
                    rows,
                    fields,
                    #[inline(always)]
                    |first, second| {
                        u32x8::from_fn(
                            simd,
                            #[inline(always)]
                            |lane| {
                                let word = locate([first, second][lane / 4], starts[lane % 4]);
                                // SAFETY: see `locate`.
                                u32::from_le_bytes(unsafe { word.cast::<[u8; 4]>().read() })
                            },
                        )
                    },
                )
            }
        }
    }
}

/// Implements [`PackedRanks::gather_pairs`]. `read_words` returns the four words of each of two rows.
#[inline(always)]
fn extract_ranks<S: Simd>(
    simd: S,
    (rows, mut visit): (&[[u32; LANES]], impl FnMut(usize, [i32x8<S>; 4])),
    fields: [&Field; 4],
    read_words: impl Fn(u32, u32) -> u32x8<S>,
) {
    let shifts = u32x8::block_splat(u32x4::from_fn(simd, |lane| fields[lane].shift));
    let masks = u32x8::block_splat(u32x4::from_fn(simd, |lane| fields[lane].mask));
    for (chunk, rows) in rows.iter().enumerate() {
        let mut pairs = [i32x8::splat(simd, 0); 4];
        for (index, ranks) in pairs.iter_mut().enumerate() {
            *ranks =
                (read_words(rows[2 * index], rows[2 * index + 1]) >> shifts & masks).cast_signed();
        }
        visit(chunk, pairs);
    }
}

/// The smallest and the largest rank in each of four columns.
pub(crate) struct RankRange<S: Simd> {
    min: i32x8<S>,
    max: i32x8<S>,
}

impl<S: Simd> RankRange<S> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        Self { min: i32x8::splat(simd, i32::MAX), max: i32x8::splat(simd, 0) }
    }

    /// Includes the ranks of a pair of rows.
    #[inline(always)]
    pub fn include(&mut self, pair: i32x8<S>) {
        (self.min, self.max) = (self.min.min(pair), self.max.max(pair));
    }

    /// Returns the minima and the maxima.
    #[inline(always)]
    pub fn reduce(&self) -> [i32x4<S>; 2] {
        let (min, max) = (self.min.split(), self.max.split());
        [min.0.min(min.1), max.0.max(max.1)]
    }
}
