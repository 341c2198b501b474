//! Lossless compression of `f64` sequences, in the style of FPC (Burtscher and Ratanaworabhan).
//!
//! Each value has a 2-bit tag that selects one of four encodings:
//!
//! | Tag | Stored bytes | Condition |
//! |---|---|---|
//! | 0 | bytes 3 to 6 | as for tag 1, and bytes 0 to 2 are zero, as in the midpoint of two `f32` |
//! | 1 | bytes 0 to 6 | byte 7 (the sign and most of the exponent) equals the last literal's |
//! | 2 | bytes 0 to 7 | none |
//! | 3 | a 16-bit hash | the value is in the cache |
//!
//! A *literal* is a value with one of the first three tags. In format 1, tags 0 and 1 refer to the
//! previous value instead, even if it is from the cache, which makes decoding wait for each lookup.
//!
//! Bytes are little-endian. Each group of four values starts with a byte that holds their tags,
//! lowest bits first.
//!
//! The cache holds the most recent value for each hash. It is effective because the trees of a
//! model repeat many thresholds and leaf values. The encoder and the decoder update it identically,
//! so a model's sequences must be decoded by one codec, in the order in which they were encoded.

use std::hint::select_unpredictable;

use serde_bytes::ByteBuf;

use super::validation::check_field;
use crate::util::Result;

/// For each tag, the index of the first stored byte and the number of stored bytes.
const BYTE_RANGES: [(u32, usize); 4] = [(3, 4), (0, 7), (0, 8), (0, 2)];
/// For each tag, the bits that come from the stored bytes. The others come from the last literal.
const STORED_MASKS: [u64; 4] = [!TOP_BYTE, !TOP_BYTE, u64::MAX, 0];
const TOP_BYTE: u64 = 0xff << 56;
/// The decoder reads whole words, within this distance from the start of a group.
const MAX_GROUP_BYTES: usize = 40;
const CACHE_LEN: usize = 1 << 16;
const FULL_TAG: usize = 2;
const HASH_TAG: usize = 3;

pub(super) struct FloatCodec {
    /// The extra slot is written, and never read.
    cache: Box<[u64; CACHE_LEN + 1]>,
    is_format_1: bool,
}

fn hash_bits(bits: u64) -> u16 {
    ((bits ^ bits >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as u16
}

impl FloatCodec {
    /// A codec for format 1 can only decode.
    pub fn new(is_format_1: bool) -> Self {
        let cache = vec![0; CACHE_LEN + 1].try_into().expect("the length matches");
        Self { cache, is_format_1 }
    }

    pub fn encode(&mut self, values: impl IntoIterator<Item = f64>) -> ByteBuf {
        let (mut bytes, mut tag_position, mut previous) = (vec![], 0, 0);
        for (index, bits) in values.into_iter().map(f64::to_bits).enumerate() {
            if index % 4 == 0 {
                tag_position = bytes.len();
                bytes.push(0);
            }
            let is_cached =
                std::mem::replace(&mut self.cache[usize::from(hash_bits(bits))], bits) == bits;
            let has_same_top_byte = (bits ^ previous) >> 56 == 0;
            let tag =
                select_unpredictable(has_same_top_byte, usize::from(bits << 40 != 0), FULL_TAG);
            let (tag, word) =
                select_unpredictable(is_cached, (HASH_TAG, hash_bits(bits).into()), (tag, bits));
            // Appending a whole word and truncating avoids a variable-length copy.
            let (first_byte, byte_count) = BYTE_RANGES[tag];
            bytes.extend((word >> (8 * first_byte)).to_le_bytes());
            bytes.truncate(bytes.len() - 8 + byte_count);
            bytes[tag_position] |= (tag as u8) << (index % 4 * 2);
            previous = select_unpredictable(is_cached, previous, bits);
        }
        bytes.into()
    }

    /// Decodes exactly `count` values, or fails with an error that names `field`.
    pub fn decode(&mut self, field: &str, bytes: &[u8], count: usize) -> Result<Vec<f64>> {
        check_field(field, count <= bytes.len() / 2)?;
        if self.is_format_1 {
            self.decode_groups::<true>(field, bytes, count)
        } else {
            self.decode_groups::<false>(field, bytes, count)
        }
    }

    fn decode_groups<const IS_FORMAT_1: bool>(
        &mut self,
        field: &str,
        bytes: &[u8],
        count: usize,
    ) -> Result<Vec<f64>> {
        let padded = [bytes, &[0; MAX_GROUP_BYTES]].concat();
        let (mut values, mut position, mut previous) = (vec![0.0; count], 0, 0);
        let (groups, last_group) = values.as_chunks_mut::<4>();
        for group in groups {
            position += self.decode_group::<IS_FORMAT_1>(
                &padded[position.min(bytes.len())..],
                &mut previous,
                group,
            );
        }
        if !last_group.is_empty() {
            let remaining = &padded[position.min(bytes.len())..];
            position += self.decode_group::<IS_FORMAT_1>(remaining, &mut previous, last_group);
        }
        check_field(field, position == bytes.len()).map(|()| values)
    }

    /// Decodes up to four values, and returns the number of bytes that they took.
    #[inline(always)]
    fn decode_group<const IS_FORMAT_1: bool>(
        &mut self,
        bytes: &[u8],
        previous: &mut u64,
        out: &mut [f64],
    ) -> usize {
        let bytes: &[u8; MAX_GROUP_BYTES] = bytes.first_chunk().expect("the input is padded");
        let (mut tags, mut position) = (usize::from(bytes[0]), 1);
        for out in out {
            let (tag, remaining) = (tags % 4, &bytes[position % 32..]);
            let word = u64::from_le_bytes(*remaining.first_chunk().expect("the input is padded"));
            let (first_byte, byte_count) = BYTE_RANGES[tag];
            let literal = word << (8 * first_byte) & STORED_MASKS[tag]
                | *previous & TOP_BYTE & !STORED_MASKS[tag];
            // The address of the store does not depend on a lookup, so later lookups need not wait.
            let (read_slot, write_slot) = select_unpredictable(
                tag == HASH_TAG,
                (usize::from(word as u16), CACHE_LEN),
                (0, usize::from(hash_bits(literal))),
            );
            let bits = select_unpredictable(tag == HASH_TAG, self.cache[read_slot], literal);
            self.cache[write_slot] = literal;
            (*out, *previous) = (f64::from_bits(bits), if IS_FORMAT_1 { bits } else { literal });
            (tags, position) = (tags / 4, position + byte_count);
        }
        position
    }
}
