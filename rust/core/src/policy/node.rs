//! The rows of one node, in the form that the search reads. A *position* is an index among them.

use crate::data::MISSING_RANK;

/// The order of a node's rows by one feature.
pub(super) struct Ordering {
    pub feature: usize,
    /// Whether any subset of the keys can go left. Otherwise only a prefix can.
    pub is_categorical: bool,
    /// The key of each position. Every key below `key_count` occurs.
    pub keys: Vec<u32>,
    pub key_count: usize,
}

impl Ordering {
    /// Returns no ordering if `ranks` are constant, and two if they are numeric and some are missing.
    pub fn list(feature: usize, is_categorical: bool, ranks: &[u32]) -> Vec<Self> {
        let max_rank = ranks.iter().copied().max().unwrap_or(MISSING_RANK);
        let has_missing = ranks.contains(&MISSING_RANK);
        let key_count = max_rank as usize + usize::from(has_missing);
        if key_count < 2 {
            return vec![];
        }
        // The first ordering wins ties, so a split of missing from present values sends them right.
        let missing_last = ranks.iter().map(|rank| rank.checked_sub(1).unwrap_or(max_rank));
        let missing_first = (has_missing && !is_categorical).then(|| ranks.to_vec());
        let create = |keys| Self { feature, is_categorical, keys, key_count };
        [missing_last.collect()].into_iter().chain(missing_first).map(create).collect()
    }
}

/// A split of a node, with the value of the best tree that has it at the root.
pub(super) struct Candidate {
    pub value: f64,
    /// An index into [`SearchNode::orderings`].
    pub ordering: usize,
    /// Whether each key goes left.
    pub is_left: Vec<bool>,
}

impl Candidate {
    /// Returns the first of the best `candidates`.
    pub fn select_best(candidates: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        candidates.into_iter().flatten().reduce(|a, b| if b.value > a.value { b } else { a })
    }
}

/// The *value* of a tree is the total reward of its actions, minus a penalty for each split.
/// Rewards are integers whose sums are exact in `f64`, so that equal trees have equal values.
pub(super) struct SearchNode {
    /// By position and then by action.
    pub rewards: Vec<f64>,
    pub action_count: usize,
    pub orderings: Vec<Ordering>,
    pub min_leaf_size: usize,
    /// It exceeds the rounding error of the rewards, so that no split is made for that alone.
    pub split_penalty: f64,
}

impl SearchNode {
    pub fn row_count(&self) -> usize {
        self.rewards.len() / self.action_count
    }

    #[inline(always)]
    pub fn get_rewards(&self, position: usize) -> &[f64] {
        &self.rewards[position * self.action_count..][..self.action_count]
    }

    /// Returns the total reward of each action.
    pub fn sum_rewards(&self) -> Vec<f64> {
        let mut totals = vec![0.0; self.action_count];
        self.rewards.chunks_exact(self.action_count).for_each(|terms| add_to(&mut totals, terms));
        totals
    }

    /// Returns the row count of each key, and its total rewards by key and then by action.
    pub fn sum_by_key(&self, ordering: &Ordering) -> (Vec<usize>, Vec<f64>) {
        let mut counts = vec![0; ordering.key_count];
        let mut sums = vec![0.0; ordering.key_count * self.action_count];
        for (position, &key) in ordering.keys.iter().enumerate() {
            counts[key as usize] += 1;
            add_to(&mut sums[key as usize * self.action_count..], self.get_rewards(position));
        }
        (counts, sums)
    }

    pub fn list_action_pairs(&self) -> Vec<[usize; 2]> {
        (1..self.action_count).flat_map(|b| (0..b).map(move |a| [a, b])).collect()
    }

    /// Whether both children are large enough if the left one has `left_count` rows.
    pub fn is_feasible(&self, left_count: usize) -> bool {
        left_count.min(self.row_count() - left_count) >= self.min_leaf_size
    }
}

#[inline(always)]
pub(super) fn add_to(sums: &mut [f64], terms: &[f64]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
}

#[inline(always)]
pub(super) fn find_max(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(f64::NEG_INFINITY, f64::max)
}
