//! Finding rows that are copies of each other, as oversampling and faulty joins make them.
//!
//! A copy in a tree's sample leaks the target of an out-of-bag row, so copies must be sampled
//! together. Discrete data also repeat rows, by chance. Those repeats are independent observations,
//! which new data would contain too, and they must be left alone.
//!
//! For each repeated row, this estimates how many equal rows chance would produce. The columns are
//! hashed in a few *blocks*, with the targets as a last one. One term of the estimate takes the
//! blocks to be independent. The other allows for dependence by counting *neighbours*: rows that
//! differ in exactly one block, which discrete data have and copying does not create.
//!
//! A discrete table can have both kinds of repeats, and then no single row is improbable. Copying
//! still shows in the sizes of the groups of equal rows, as a lack of small groups in the table or
//! in one class. Those sizes give a *copy factor*, by which each group is split into clusters.

use std::ops::Range;

use ndarray::{ArrayView1, ArrayView2};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::table::Table;
use super::value_hasher::{BlockFlags, BlockHashes, FEATURE_BLOCKS, TARGET_BLOCK, ValueHasher};
use crate::util::{ExecutionContext, Result, check_memory, ensure};

/// A repeated row is evidence of copying only if chance would produce fewer equal rows than this.
const MAX_CHANCE_REPEATS: f64 = 0.1;
/// Copies must be this many times as frequent as chance would make them.
const MIN_EXCESS_RATIO: f64 = 10.0;
/// Fewer repeated rows than this are point masses, such as a row of default values.
const MIN_COPIED_ROWS: usize = 3;
/// A table with fewer distinct rows is discrete, unless it has `MIN_CONTINUOUS_BLOCKS`.
const MIN_DISTINCT_ROWS: usize = 30;
const MIN_CONTINUOUS_BLOCKS: usize = 3;
/// A table with fewer distinct rows is discrete, whatever its values are.
const MIN_DISTINCT_CONTINUOUS_ROWS: usize = 10;
/// A copy factor is estimated from at least this many groups.
const MIN_FACTOR_GROUPS: usize = 40;
/// Groups of the copy factor's size must be this many times as frequent as all smaller ones.
const MIN_SIZE_STEP_RATIO: usize = 20;
/// Another class must have this many times an oversampled class's fraction of unrepeated rows.
const MIN_SINGLETON_RATIO: f64 = 3.0;
/// An oversampled class must have this many possible rows for each distinct row.
const MIN_SPARSITY: f64 = 2.0;

/// A distinct row.
#[derive(Clone, Copy)]
struct Group {
    first_row: u32,
    size: u32,
    /// The sum of the hashes of its blocks.
    hash: u64,
}

/// How plausible it is that chance repeated a row.
#[derive(Clone, Copy, Default)]
struct Chance {
    /// The number of equal rows that chance would produce.
    expected_count: f64,
    /// About 1 for each discrete block of features in which the row has a neighbour. The expected
    /// count is too low for such a row if the blocks are strongly dependent.
    neighbour_score: f64,
}

/// Returns cluster labels that put each row with its copies, or `None` if there are no copies.
///
/// Rows are equal if their features and `targets` are. Rows of weight 0 are ignored. Pass the
/// labels to [`Dataset::with_duplicate_rows`](crate::Dataset::with_duplicate_rows).
pub fn find_duplicate_rows(
    table: &Table,
    targets: ArrayView2<f64>,
    weights: Option<ArrayView1<f64>>,
    context: &ExecutionContext,
) -> Result<Option<Vec<u32>>> {
    let row_count = table.row_count();
    ensure!(
        targets.nrows() == row_count && weights.is_none_or(|weights| weights.len() == row_count),
        "targets and weights must have the {row_count} rows of X"
    );
    check_memory("the search for duplicate rows", &[row_count, 2 * size_of::<BlockHashes>()])?;
    let (value_hasher, task_rows) = (ValueHasher::new(table, targets), table.count_task_rows());
    let mut row_hashes = vec![0_u64; row_count];
    let tasks = row_hashes.chunks_mut(task_rows).enumerate();
    context.map_without_progress(
        tasks,
        || (),
        |(), (task, hashes)| {
            let start = task * task_rows;
            value_hasher.visit_hashes(start..start + hashes.len(), |row, _, hash, _| {
                hashes[row - start] = hashes[row - start].wrapping_add(hash);
            });
            Ok(())
        },
    )?;
    // Most tables have no duplicates, which a sort detects much faster than the grouping below.
    let mut sorted_hashes = row_hashes.clone();
    sorted_hashes.sort_unstable();
    if sorted_hashes.windows(2).filter(|pair| pair[0] == pair[1]).count() < MIN_COPIED_ROWS {
        return Ok(None);
    }

    let used_rows = (0..row_count).filter(|&row| weights.is_none_or(|weights| weights[row] > 0.0));
    let mut group_by_hash = FxHashMap::with_capacity_and_hasher(row_count, FxBuildHasher);
    let (mut groups, mut group_by_row) = (Vec::<Group>::new(), vec![None; row_count]);
    for row in used_rows {
        let group = *group_by_hash.entry(row_hashes[row]).or_insert_with(|| {
            groups.push(Group { first_row: row as u32, size: 0, hash: row_hashes[row] });
            groups.len() as u32 - 1
        });
        groups[group as usize].size += 1;
        group_by_row[row] = Some(group);
    }
    drop(group_by_hash);
    let repeated: Vec<Group> = groups.iter().copied().filter(|group| group.size > 1).collect();
    if repeated.len() < MIN_COPIED_ROWS || groups.len() < MIN_DISTINCT_CONTINUOUS_ROWS {
        return Ok(None);
    }
    let (hashes, is_continuous) = value_hasher.hash_blocks();
    let continuous_count = is_continuous[..TARGET_BLOCK].iter().filter(|&&flag| flag).count();
    if groups.len() < MIN_DISTINCT_ROWS && continuous_count < MIN_CONTINUOUS_BLOCKS {
        return Ok(None);
    }

    let chances = estimate_chance_repeats(&hashes, &is_continuous, &groups, &repeated);
    let has_improbable_rows = has_copies(&repeated, &chances, groups.len());
    let table_factor = if targets.ncols() == 0 { 1 } else { estimate_table_factor(&groups) };
    let class_factors = estimate_class_factors(&hashes, &groups);
    if !has_improbable_rows && table_factor == 1 && class_factors.is_empty() {
        return Ok(None);
    }
    let cluster_counts = repeated.iter().zip(chances).map(|(group, chance)| {
        let class = hashes[group.first_row as usize][TARGET_BLOCK];
        let factor = class_factors.get(&class).copied().unwrap_or(table_factor);
        let is_one_cluster = has_improbable_rows && chance.expected_count < 1.0;
        if is_one_cluster { 1 } else { (group.size / factor).max(1) }
    });
    Ok(Some(label_clusters(&groups, &group_by_row, cluster_counts)))
}

/// Splits each repeated group evenly into its number of clusters, labelled by their first rows.
fn label_clusters(
    groups: &[Group],
    group_by_row: &[Option<u32>],
    cluster_counts: impl Iterator<Item = u32>,
) -> Vec<u32> {
    let mut rows: Vec<u32> = (0..group_by_row.len() as u32).collect();
    let mut labels = rows.clone();
    rows.retain(|&row| group_by_row[row as usize].is_some_and(|g| groups[g as usize].size > 1));
    rows.sort_by_key(|&row| group_by_row[row as usize]);
    let members = rows.chunk_by(|&a, &b| group_by_row[a as usize] == group_by_row[b as usize]);
    for (members, cluster_count) in members.zip(cluster_counts) {
        for (index, &row) in members.iter().enumerate() {
            labels[row as usize] = members[index % cluster_count as usize];
        }
    }
    labels
}

/// The number of times that every row was repeated, or 1.
///
/// By chance, the frequencies of group sizes rise gradually, so a step shows copying. A balanced
/// design has a step too, but no groups of twice that size.
fn estimate_table_factor(groups: &[Group]) -> u32 {
    let mut sizes: Vec<u32> = groups.iter().map(|group| group.size).collect();
    let factor = *sizes.select_nth_unstable(groups.len() / MIN_SIZE_STEP_RATIO).1;
    let count_sizes = |range: Range<u32>| sizes.iter().filter(|&size| range.contains(size)).count();
    let min_count = (MIN_SIZE_STEP_RATIO * count_sizes(1..factor)).max(groups.len() / 10);
    let is_step = count_sizes(factor..factor + 1) >= min_count.max(MIN_FACTOR_GROUPS);
    if is_step && count_sizes(2 * factor..u32::MAX) >= MIN_COPIED_ROWS { factor } else { 1 }
}

/// The copy factor of each oversampled class, by the hash of its targets.
///
/// Feature values that occur in one class only are rare, so by chance many of them occur once. An
/// oversampled class has fewer such rows than another class, though most possible rows are absent.
fn estimate_class_factors(hashes: &[BlockHashes], groups: &[Group]) -> FxHashMap<u64, u32> {
    let get_class = |group: &Group| hashes[group.first_row as usize][TARGET_BLOCK];
    let hash_features = |group: &Group| group.hash.wrapping_sub(get_class(group));
    // A class can be oversampled only if most of its groups have several rows.
    let repeated_counts = count_keys(groups.iter().filter(|group| group.size > 1).map(get_class));
    if repeated_counts.values().all(|&count| (count as usize) < MIN_FACTOR_GROUPS / 2) {
        return FxHashMap::default();
    }
    let class_counts = count_keys(groups.iter().map(hash_features));
    let mut exclusive = groups.to_vec();
    exclusive.retain(|group| class_counts[&hash_features(group)] == 1);
    exclusive.sort_unstable_by_key(|group| (get_class(group), group.size));
    let classes = exclusive
        .chunk_by(|a, b| get_class(a) == get_class(b))
        .filter(|class| class.len() >= MIN_FACTOR_GROUPS);
    let get_singleton_fraction =
        |class: &[Group]| class.partition_point(|g| g.size == 1) as f64 / class.len() as f64;
    let max_fraction = classes.clone().map(get_singleton_fraction).fold(0.0, f64::max);
    if MIN_SINGLETON_RATIO * max_fraction < 1.0 {
        return FxHashMap::default();
    }
    classes
        .filter(|class| MIN_SINGLETON_RATIO * get_singleton_fraction(class) < max_fraction)
        .filter(|class| estimate_possible_rows(hashes, class) > MIN_SPARSITY * class.len() as f64)
        .map(|class| (get_class(&class[0]), class[class.len() / 2].size))
        .collect()
}

/// The effective number of rows that independent blocks with the values of `groups` could form.
fn estimate_possible_rows(hashes: &[BlockHashes], groups: &[Group]) -> f64 {
    let count_values = |block: usize| {
        let counts = count_keys(groups.iter().map(|group| hashes[group.first_row as usize][block]));
        let square_sum: u64 = counts.values().map(|&count| u64::from(count).pow(2)).sum();
        (groups.len() as f64).powi(2) / square_sum as f64
    };
    (0..FEATURE_BLOCKS).map(count_values).product()
}

fn count_keys(keys: impl Iterator<Item = u64>) -> FxHashMap<u64, u32> {
    let mut counts = FxHashMap::with_capacity_and_hasher(keys.size_hint().0, FxBuildHasher);
    keys.for_each(|key| *counts.entry(key).or_default() += 1);
    counts
}

/// Whether most of the `repeated` groups are improbable, and far more frequent than by chance.
fn has_copies(repeated: &[Group], chances: &[Chance], group_count: usize) -> bool {
    // If chance repeated most rows, it would fill the space and the expected counts would show it.
    let are_most_repeated = 2 * repeated.len() > group_count;
    let (mut improbable_count, mut copy_count, mut expected_sum) = (0, 0.0, 0.0);
    for (group, chance) in repeated.iter().zip(chances) {
        let expected_count =
            chance.expected_count + if are_most_repeated { 0.0 } else { chance.neighbour_score };
        if expected_count < MAX_CHANCE_REPEATS {
            improbable_count += 1;
            copy_count += f64::from(group.size - 1);
            expected_sum += expected_count;
        }
    }
    let chance_count = expected_sum / improbable_count as f64 * group_count as f64 / 2.0;
    2 * improbable_count > repeated.len() && copy_count > MIN_EXCESS_RATIO * chance_count
}

fn estimate_chance_repeats(
    hashes: &[BlockHashes],
    is_continuous: &BlockFlags,
    groups: &[Group],
    repeated: &[Group],
) -> Vec<Chance> {
    let row_count: f64 = groups.iter().map(|group| f64::from(group.size)).sum();
    // For each repeated group, the number of rows in other groups that match it in `block` or, if
    // that `is_excluded`, in all other blocks.
    let count_matches = |block: usize, is_excluded: bool| -> Vec<f64> {
        let get_key = |group: &Group| {
            let hash = hashes[group.first_row as usize][block];
            if is_excluded { group.hash.wrapping_sub(hash) } else { hash }
        };
        let mut counts: FxHashMap<_, _> = repeated.iter().map(|g| (get_key(g), 0)).collect();
        for group in groups {
            if let Some(count) = counts.get_mut(&get_key(group)) {
                *count += group.size;
            }
        }
        repeated.iter().map(|group| f64::from(counts[&get_key(group)] - group.size)).collect()
    };

    let mut independent_terms = vec![row_count; repeated.len()];
    let mut chances = vec![Chance::default(); repeated.len()];
    for block in 0..=TARGET_BLOCK {
        // The expected counts only grow, so `has_copies` is already known to be false.
        let is_improbable = |chance: &&Chance| chance.expected_count < MAX_CHANCE_REPEATS;
        if 2 * chances.iter().filter(is_improbable).count() <= repeated.len() {
            return chances;
        }
        let neighbours = count_matches(block, true);
        // A target that the features determine says nothing of how improbable a repeat is.
        if block == TARGET_BLOCK && neighbours.iter().all(|&count| count == 0.0) {
            continue;
        }
        let matches = count_matches(block, false);
        // About 1 for a discrete block, and 0 for a continuous one.
        let matched_fraction =
            matches.iter().filter(|&&count| count > 0.0).count() as f64 / repeated.len() as f64;
        // In a continuous block, a group's size is no evidence that its value is frequent.
        let self_count_fraction =
            if is_continuous[block] { matched_fraction + 1.0 / groups.len() as f64 } else { 1.0 };
        for (index, group) in repeated.iter().enumerate() {
            // Continuous columns often have a point mass at zero.
            let is_zero = hashes[group.first_row as usize][block] == 0;
            let self_count_fraction = if is_zero { 1.0 } else { self_count_fraction };
            let frequency =
                (matches[index] + self_count_fraction * f64::from(group.size)) / row_count;
            let has_neighbour = block != TARGET_BLOCK && neighbours[index] > 0.0;
            independent_terms[index] *= frequency;
            chances[index].expected_count += neighbours[index] * frequency;
            chances[index].neighbour_score += matched_fraction * f64::from(has_neighbour);
        }
    }
    chances.iter_mut().zip(independent_terms).for_each(|(c, term)| c.expected_count += term);
    chances
}
