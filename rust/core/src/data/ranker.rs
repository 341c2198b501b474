//! Converting one column of floats to dense ranks.

use rustc_hash::FxHashMap;

/// The rank of a missing value. Other ranks start at 1, and a category's rank is its code plus 1.
pub(crate) const MISSING_RANK: u32 = 0;

/// The number of index bits in the cache of value IDs.
const CACHE_BITS: u32 = 9;
/// Sorting fewer values takes less time than clearing the cache of value IDs.
const MIN_HASHED_VALUES: usize = 64;

/// Ranks one column at a time, reusing its buffers.
#[derive(Default)]
pub(crate) struct Ranker {
    ranks: Vec<u32>,
    order: Vec<u64>,
    id_by_value: FxHashMap<u64, u32>,
}

/// Returns an integer that sorts as `value` does. NaN maps to 0, and -0.0 equals 0.0.
#[inline(always)]
pub(super) fn to_sortable_bits(value: f64) -> u64 {
    let bits = (value + 0.0).to_bits();
    let ordered = bits ^ ((bits.cast_signed() >> 63).cast_unsigned() | 1 << 63);
    if value.is_nan() { 0 } else { ordered }
}

impl Ranker {
    pub fn compute_ranks(&mut self, values: &[f64]) -> &[u32] {
        self.ranks.resize(values.len(), 0);
        if let Some(distinct_values) = self.assign_value_ids(values) {
            let mut rank_by_id = vec![0; distinct_values.len()];
            rank_by_sorting(&distinct_values, &mut self.order, &mut rank_by_id);
            self.ranks.iter_mut().for_each(|id| *id = rank_by_id[*id as usize]);
        } else {
            rank_by_sorting(values, &mut self.order, &mut self.ranks);
        }
        &self.ranks
    }

    /// Writes an identifier of each row's value to `self.ranks`, and returns the distinct values,
    /// so that only they need sorting. Returns `None` if there are too many for hashing to be
    /// faster.
    fn assign_value_ids(&mut self, values: &[f64]) -> Option<Vec<f64>> {
        if values.len() < MIN_HASHED_VALUES {
            return None;
        }
        let (max_distinct_count, mut distinct_values) = ((values.len() / 8).min(1 << 13), vec![]);
        self.id_by_value.clear();
        // A direct-mapped cache avoids most lookups in the hash map. Each entry starts with a key
        // that hashes to another entry, so that it cannot match.
        let mut cache = [(0_u64, 0_u32); 1 << CACHE_BITS];
        cache[0].0 = 1;
        for (id, &value) in self.ranks.iter_mut().zip(values) {
            // The hash needs varied low bits, which round numbers lack.
            let key = value.to_bits() ^ value.to_bits() >> 32;
            let cached =
                &mut cache[(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CACHE_BITS)) as usize];
            if cached.0 == key {
                *id = cached.1;
                continue;
            }
            *id = if let Some(&id) = self.id_by_value.get(&key) {
                id
            } else {
                if distinct_values.len() > max_distinct_count {
                    return None;
                }
                self.id_by_value.insert(key, distinct_values.len() as u32);
                distinct_values.push(value);
                distinct_values.len() as u32 - 1
            };
            *cached = (key, *id);
        }
        Some(distinct_values)
    }
}

/// Sorts words that pack a value's leading bits above its index, which is faster than an indirect
/// sort. Runs of equal leading bits are then sorted by their full values.
fn rank_by_sorting(values: &[f64], order: &mut Vec<u64>, ranks: &mut [u32]) {
    let index_mask = values.len().next_power_of_two() as u64 - 1;
    let get_key = |word: u64| to_sortable_bits(values[(word & index_mask) as usize]);
    order.clear();
    order.extend(
        values.iter().zip(0..).map(|(&value, index)| to_sortable_bits(value) & !index_mask | index),
    );
    order.sort_unstable();
    let mut rank = MISSING_RANK;
    // Integers and `f32` values usually have only zeros in those low bits, so runs are ties.
    if values.iter().fold(0, |bits, value| bits | value.to_bits()) & index_mask == 0 {
        let mut previous = to_sortable_bits(f64::NAN);
        for &word in &*order {
            rank += u32::from(word ^ std::mem::replace(&mut previous, word) > index_mask);
            ranks[(word & index_mask) as usize] = rank;
        }
        return;
    }
    for tied in order.chunk_by_mut(|a, b| a ^ b <= index_mask) {
        if let [word] = tied {
            rank += u32::from(*word > index_mask);
            ranks[(*word & index_mask) as usize] = rank;
            continue;
        }
        tied.sort_unstable_by_key(|&word| get_key(word));
        let mut previous = to_sortable_bits(f64::NAN);
        for &word in &*tied {
            rank += u32::from(get_key(word) != previous);
            previous = get_key(word);
            ranks[(word & index_mask) as usize] = rank;
        }
    }
}

/// Returns the value that has each rank, given the `values` and `ranks` of some rows.
pub(super) fn list_values_by_rank(values: &[f64], ranks: &[u32]) -> Vec<f64> {
    let max_rank = ranks.iter().copied().max().unwrap_or(MISSING_RANK);
    let mut values_by_rank = vec![f64::NAN; max_rank as usize + 1];
    ranks.iter().zip(values).for_each(|(&rank, &value)| values_by_rank[rank as usize] = value);
    values_by_rank
}
