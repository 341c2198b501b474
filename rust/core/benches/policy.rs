//! Times the policy tree of depth 2 against the quadratic search of Zhou, Athey and Wager, which R's
//! policytree uses. Both run on one thread.
//!
//! That search does the same work for each root feature, so one is timed and the time is multiplied.

use std::time::Instant;

use ndarray::{Array2, ArrayView2};
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use weald::{Dataset, ExecutionContext, PolicyParams, PolicyTree};

const FEATURE_COUNT: usize = 30;
const ACTION_COUNT: usize = 3;
type Rewards = [f64; ACTION_COUNT];

fn find_max(values: Rewards) -> f64 {
    values.into_iter().reduce(|a, b| if b > a { b } else { a }).unwrap()
}

/// Returns the reward of the best stump, given the rows' rewards in the order of each feature.
fn search_stumps(sorted_rows: &[Vec<(usize, Rewards)>], totals: Rewards) -> f64 {
    let mut best = find_max(totals);
    for rows in sorted_rows {
        let mut left = [0.0; ACTION_COUNT];
        for (_, rewards) in rows {
            left = std::array::from_fn(|action| left[action] + rewards[action]);
            let right = std::array::from_fn(|action| totals[action] - left[action]);
            let reward = find_max(left) + find_max(right);
            if reward > best {
                best = reward;
            }
        }
    }
    best
}

/// Returns the reward of the best tree whose root splits on feature 0. Values must be distinct.
fn search_quadratically(x: ArrayView2<f64>, rewards: &[Rewards]) -> f64 {
    let sort_rows = |feature: usize| {
        let mut rows: Vec<_> = rewards.iter().copied().enumerate().collect();
        rows.sort_by(|a, b| x[[a.0, feature]].total_cmp(&x[[b.0, feature]]));
        rows
    };
    let mut right: Vec<_> = (0..FEATURE_COUNT).map(sort_rows).collect();
    let (mut left, mut best) = (vec![vec![]; FEATURE_COUNT], f64::MIN);
    let sum_rows = |rows: &[(usize, Rewards)]| {
        std::array::from_fn(|action| rows.iter().map(|row| row.1[action]).sum())
    };
    for moved in sort_rows(0) {
        for (feature, (left, right)) in left.iter_mut().zip(&mut right).enumerate() {
            let is_before = |row: &(usize, Rewards)| x[[row.0, feature]] < x[[moved.0, feature]];
            right.remove(right.partition_point(is_before));
            left.insert(left.partition_point(is_before), moved);
        }
        let [left, right] = [&left, &right].map(|rows| search_stumps(rows, sum_rows(&rows[0])));
        best = best.max(left + right);
    }
    best
}

fn main() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
    let mut draw = || (rng.next_u64() >> 11) as f64 / (1_u64 << 53) as f64;
    println!("| Rows | weald: s | Quadratic search: s | Ratio |\n|---|---|---|---|");
    for row_count in [1000, 10_000, 100_000] {
        let x = Array2::from_shape_simple_fn((row_count, FEATURE_COUNT), &mut draw);
        // Feature 0 is the best root, so both searches must find the same reward.
        let rewards = Array2::from_shape_fn((row_count, ACTION_COUNT), |(row, action)| {
            let feature = if x[[row, 0]] < 0.5 { 1 } else { 2 };
            let best_action = if x[[row, feature]] < 0.5 { 0 } else { feature };
            f64::from(action == best_action) + 4.0 * draw()
        });
        let (data, context) =
            (Dataset::new(x.view()).unwrap(), ExecutionContext::default().serial());
        let start = Instant::now();
        let tree =
            PolicyTree::fit(&data, rewards.view(), &PolicyParams::default(), &context).unwrap();
        let seconds = start.elapsed().as_secs_f64();
        if row_count > 10_000 {
            println!("| {row_count} | {seconds:.3} | not run | |");
            continue;
        }
        let start = Instant::now();
        let expected = search_quadratically(x.view(), rewards.as_slice().unwrap().as_chunks().0);
        let other_seconds = start.elapsed().as_secs_f64() * FEATURE_COUNT as f64;
        let leaves = tree.nodes().iter().filter(|node| node.split.is_none());
        let reward: f64 =
            leaves.map(|leaf| leaf.weight * find_max(leaf.rewards[..].try_into().unwrap())).sum();
        assert!((reward / expected - 1.0).abs() < 1e-9, "{reward} differs from {expected}");
        println!(
            "| {row_count} | {seconds:.3} | {other_seconds:.1} | {:.0} |",
            other_seconds / seconds
        );
    }
}
