//! Sampling each node's features without replacement, by a partial Fisher-Yates shuffle.
//!
//! `permutation[..drawn_count]` holds the features that the current node has drawn, in order. Every
//! node starts from the identity permutation with a generator of its own seed. Its sample therefore
//! depends neither on how many features other nodes drew nor on the order in which nodes are split.
//! In a wide table, restoring the identity takes time proportional to the number of draws.
//!
//! A feature that is constant in a node is also constant in that node's descendants, whose row
//! ranges lie within its range. The sampler remembers one such range per feature. A feature that is
//! known to be constant still counts as drawn, so this cache does not change the sample, but
//! the feature is not read again.

use super::feature_batch::CandidateFeature;
use crate::data::RowRange;
use crate::util::Rng;

/// The most features that can be drawn at a time.
pub(super) const MAX_DRAWS: usize = 64;
/// Up to this many features, rewriting the whole permutation is faster than undoing its swaps.
const MAX_REWRITTEN_FEATURES: usize = 32;

#[derive(Clone, Copy)]
struct FeatureState {
    /// The range of the latest node of this tree in which the feature was constant.
    constant_range: RowRange,
    /// 2 if the feature has missing values, and otherwise 1.
    candidate_count: u32,
}

/// One thread's feature sampler.
pub(super) struct FeatureSampler {
    /// It has at least [`MAX_REWRITTEN_FEATURES`] elements.
    permutation: Vec<u32>,
    states: Vec<FeatureState>,
    /// The number of features that the current node has drawn.
    pub drawn_count: usize,
    rng: Rng,
    /// The output of the latest [`Self::draw_candidates`].
    candidates: [CandidateFeature; 2 * MAX_DRAWS + 1],
}

impl FeatureSampler {
    pub fn new(has_missing: &[bool]) -> Self {
        let to_state = |&has_missing: &bool| FeatureState {
            constant_range: RowRange::default(),
            candidate_count: 1 + u32::from(has_missing),
        };
        Self {
            permutation: (0..has_missing.len().max(MAX_REWRITTEN_FEATURES) as u32).collect(),
            states: has_missing.iter().map(to_state).collect(),
            drawn_count: 0,
            rng: Rng::new(0),
            candidates: [0; _],
        }
    }

    pub fn start_tree(&mut self) {
        self.states.iter_mut().for_each(|state| state.constant_range = RowRange::default());
    }

    #[inline(always)]
    pub fn start_node(&mut self, seed: u64) {
        let permutation = &mut self.permutation[..];
        if let Some(permutation) = permutation.as_mut_array::<MAX_REWRITTEN_FEATURES>() {
            *permutation = std::array::from_fn(|feature| feature as u32);
        } else {
            // Undo the previous node's partial shuffle. Beyond the drawn prefix, it changed only
            // the original indices of the features that it drew.
            for index in 0..self.drawn_count {
                let source = permutation[index] as usize;
                let source = if source < self.drawn_count { index } else { source };
                (permutation[source], permutation[index]) = (source as u32, index as u32);
            }
        }
        (self.drawn_count, self.rng) = (0, Rng::new(seed));
    }

    /// Returns whether the current node has drawn every feature.
    #[inline(always)]
    pub fn is_exhausted(&self) -> bool {
        self.drawn_count == self.states.len()
    }

    #[inline(always)]
    pub fn draw_feature(&mut self) -> u32 {
        self.drawn_count += 1;
        self.rng.shuffle_step(&mut self.permutation[..self.states.len()], self.drawn_count - 1)
    }

    /// Draws `count` features, up to [`MAX_DRAWS`], and returns the candidates of those that are not
    /// known to be constant in `node_range`. A feature with missing values gives two: missing
    /// right, then missing left. `is_constant` may identify more constant features.
    #[inline(never)]
    pub fn draw_candidates(
        &mut self,
        count: usize,
        node_range: RowRange,
        is_constant: impl Fn(usize) -> bool,
    ) -> (&mut [CandidateFeature], ConstantFeatures<'_>) {
        let (states, mut rng, mut len) = (&mut self.states[..], self.rng.clone(), 0);
        let (permutation, end) = (&mut self.permutation[..states.len()], self.drawn_count + count);
        for index in self.drawn_count..end.min(permutation.len()) {
            let feature = rng.shuffle_step(permutation, index);
            // The state of a constant feature is not needed, and reading it could miss the cache.
            let is_constant = is_constant(feature as usize);
            let FeatureState { constant_range, candidate_count } =
                states[std::hint::select_unpredictable(is_constant, 0, feature as usize)];
            // To avoid branches, write both candidates and then keep none, one or both.
            self.candidates[len % (2 * MAX_DRAWS)..][..2]
                .copy_from_slice(&[feature << 1, feature << 1 | 1]);
            len += std::hint::select_unpredictable(
                is_constant | constant_range.contains(node_range),
                0,
                candidate_count as usize,
            );
        }
        (self.drawn_count, self.rng) = (end, rng);
        (&mut self.candidates[..len], ConstantFeatures { states, node_range })
    }

    /// Returns how many features to draw next, up to `batch_size`, or `None` if the sample is
    /// complete. As in scikit-learn, constant features count towards `max_features`, but sampling
    /// continues one at a time until a feature that varies has been drawn.
    #[inline(always)]
    pub fn count_next_draws(
        &self,
        max_features: usize,
        batch_size: usize,
        has_varying_feature: bool,
    ) -> Option<usize> {
        let remaining_count = max_features.saturating_sub(self.drawn_count);
        (remaining_count > 0 || !(has_varying_feature || self.is_exhausted()))
            .then_some(remaining_count.max(1).min(batch_size))
    }
}

/// Records the features that are constant in one node.
pub(super) struct ConstantFeatures<'a> {
    states: &'a mut [FeatureState],
    node_range: RowRange,
}

impl ConstantFeatures<'_> {
    /// If `is_constant`, records that `feature` is constant. It takes the condition as an argument
    /// because a branch on it would often be mispredicted.
    #[inline(always)]
    pub fn mark_feature(&mut self, feature: usize, is_constant: bool) {
        let range = &mut self.states[feature].constant_range;
        *range = std::hint::select_unpredictable(is_constant, self.node_range, *range);
    }
}
