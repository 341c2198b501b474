//! Random numbers that are identical on every machine and in every release.

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng as _, SeedableRng};

/// The purpose of a random stream. Streams are independent, so drawing from one never affects
/// another.
///
/// The discriminants determine the seeds, so a new variant must be added at the end.
#[derive(Clone, Copy)]
pub(crate) enum SeedStream {
    Sample,
    TreeBuilding,
    Group,
    Permutation,
    Thinning,
}

impl SeedStream {
    /// Returns this stream's seed for the tree or group at `index`.
    pub fn derive_seed(self, model_seed: u64, index: usize) -> u64 {
        derive_seed(derive_seed(model_seed, self as u64), index as u64)
    }
}

/// Returns a seed that is statistically independent of that of any other (`seed`, `index`) pair.
#[inline(always)]
pub(crate) fn derive_seed(seed: u64, index: u64) -> u64 {
    Rng::new(Rng::new(seed).next_u64() ^ index).next_u64()
}

/// Returns the seed with which a model's first tree draws the same features and thresholds as the
/// tree at `tree_index` of a model whose seed is `model_seed`.
pub fn derive_tree_seed(model_seed: u64, tree_index: usize) -> u64 {
    let stream = SeedStream::TreeBuilding;
    // Solves `derive_seed(seed, index) == result` for the seed.
    let recover_seed = |result, index| invert_split_mix(invert_split_mix(result) ^ index);
    recover_seed(recover_seed(stream.derive_seed(model_seed, tree_index), 0), stream as u64)
}

/// Returns the seed from which [`Rng`] first draws `bits`. The multipliers are the inverses modulo
/// 2^64 of those of `SplitMix64`.
fn invert_split_mix(bits: u64) -> u64 {
    let undo_shift = |bits: u64, shift: u32| bits ^ (bits >> shift) ^ (bits >> (2 * shift));
    let bits = undo_shift(bits, 31).wrapping_mul(0x3196_42b2_d24d_8ec3);
    let bits = undo_shift(bits, 27).wrapping_mul(0x96de_1b17_3f11_9089);
    undo_shift(bits, 30).wrapping_sub(0x9e37_79b9_7f4a_7c15)
}

/// Converts random bits to a uniform variate in [0, 1).
pub(crate) fn to_uniform(bits: u64) -> f64 {
    (bits >> 11) as f64 / (1u64 << 53) as f64
}

/// Samples a Poisson distribution by inverting a table of its cumulative probabilities. The table
/// is built without `exp`, whose rounding differs between platforms.
#[derive(Clone)]
pub(crate) struct PoissonSampler {
    min_value: usize,
    /// The unnormalised cumulative probabilities, starting at `min_value`.
    cumulative: Vec<f64>,
}

impl PoissonSampler {
    pub fn new(mean: usize) -> Self {
        let radius = 10 * (mean.isqrt() + 1);
        let (min_value, mut density, mut sum) = (mean.saturating_sub(radius), 1.0, 0.0);
        let cumulative = (min_value + 1..=mean + radius).map(|value| {
            sum += density;
            density *= mean as f64 / value as f64;
            sum
        });
        Self { min_value, cumulative: cumulative.collect() }
    }

    /// Converts random bits to a Poisson variate.
    pub fn draw(&self, bits: u64) -> usize {
        let threshold = to_uniform(bits) * self.cumulative[self.cumulative.len() - 1];
        self.min_value + self.cumulative.partition_point(|&sum| sum <= threshold)
    }
}

/// The `SplitMix64` generator, with the distributions that training needs.
#[derive(Clone)]
pub(crate) struct Rng(SplitMix64);

impl Rng {
    #[inline(always)]
    pub fn new(seed: u64) -> Self {
        Self(SplitMix64::from_seed(seed.to_le_bytes()))
    }

    #[inline(always)]
    pub fn next_u64(&mut self) -> u64 {
        self.0.next_u64()
    }

    /// Draws uniformly from `0..count`, with a bias of at most `count` / 2^64.
    #[inline(always)]
    pub fn draw_index(&mut self, count: usize) -> usize {
        ((u128::from(self.next_u64()) * count as u128) >> 64) as usize
    }

    /// Draws an approximately standard normal variate, as the scaled sum of four uniform variates.
    pub fn draw_normal(&mut self) -> f64 {
        let bits = self.next_u64();
        let sum: f64 = [0, 16, 32, 48].map(|shift| f64::from((bits >> shift) as u16)).iter().sum();
        (sum / f64::from(u16::MAX) - 2.0) * 3.0_f64.sqrt()
    }

    /// Performs one step of a Fisher-Yates shuffle: swaps a random element of `items[index..]` with
    /// `items[index]`, and returns it.
    #[inline(always)]
    pub fn shuffle_step<T: Copy>(&mut self, items: &mut [T], index: usize) -> T {
        let source = index + self.draw_index(items.len() - index);
        let item = items[source];
        items[source] = std::mem::replace(&mut items[index], item);
        item
    }

    /// Samples `count` items without replacement, moves them to the front, and returns them.
    pub fn partial_shuffle<'a, T: Copy>(
        &mut self,
        items: &'a mut [T],
        count: usize,
    ) -> &'a mut [T] {
        if count < items.len() {
            (0..count).for_each(|index| _ = self.shuffle_step(items, index));
        }
        &mut items[..count]
    }
}
