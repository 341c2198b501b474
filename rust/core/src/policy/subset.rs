//! The best subset of a feature's categories for one action, if the rest get another.

/// A subset of the categories so far, with the row counts of it and of its complement, each capped
/// at the minimum leaf size.
#[derive(Clone, Copy)]
struct State {
    gain: f64,
    counts: [usize; 2],
    /// The index of the previous state, and whether the last category is in the subset.
    link: (usize, bool),
}

/// Returns the largest sum of `gains` over a subset, and whether each category is in that subset.
/// It and its complement must each have `min_count` rows.
///
/// The positive gains are best if they have a feasible count. Otherwise this is a knapsack problem,
/// in which the difference between the two capped counts identifies a state.
pub(super) fn find_best_subset(
    gains: &[f64],
    counts: &[usize],
    min_count: usize,
) -> Option<(f64, Vec<bool>)> {
    let mut is_chosen: Vec<_> = gains.iter().map(|&gain| gain > 0.0).collect();
    let mut side_counts = [0; 2];
    is_chosen.iter().zip(counts).for_each(|(&side, count)| side_counts[usize::from(side)] += count);
    if side_counts.iter().all(|&count| count >= min_count) {
        return Some((gains.iter().map(|gain| gain.max(0.0)).sum(), is_chosen));
    }
    // If one action is at least as good for every category, then no split gains anything.
    if side_counts.contains(&0) || side_counts.iter().sum::<usize>() / 2 < min_count {
        return None;
    }
    let mut layers = vec![vec![State { gain: 0.0, counts: [0; 2], link: (0, false) }]];
    let mut next_states: Vec<Option<State>> = vec![None; 2 * min_count + 1];
    for (&gain, &count) in gains.iter().zip(counts) {
        for (index, previous) in layers[layers.len() - 1].iter().enumerate() {
            for (side, gain) in [(0, 0.0), (1, gain)] {
                let mut counts = previous.counts;
                counts[side] = min_count.min(counts[side] + count);
                let state = State { gain: previous.gain + gain, counts, link: (index, side == 1) };
                let best = &mut next_states[min_count + counts[1] - counts[0]];
                if best.is_none_or(|best| state.gain > best.gain) {
                    *best = Some(state);
                }
            }
        }
        layers.push(next_states.iter_mut().filter_map(Option::take).collect());
    }
    let mut index = layers[gains.len()].iter().position(|state| state.counts == [min_count; 2])?;
    let gain = layers[gains.len()][index].gain;
    for (is_chosen, states) in is_chosen.iter_mut().rev().zip(layers.iter().rev()) {
        (index, *is_chosen) = states[index].link;
    }
    Some((gain, is_chosen))
}
