//! Growing a policy tree from the top, looking two levels ahead at each node.

use ndarray::ArrayView2;
use serde::{Deserialize, Serialize};

use super::node::{Candidate, Ordering, SearchNode, find_max};
use super::root::{estimate_root_work, find_best_root, tries_every_root};
use super::stump::find_best_stump;
use super::tree::{PolicyNode, PolicySplit, PolicyTree};
use crate::data::{Dataset, Outcomes, Ranker};
use crate::splitter::compute_midpoint;
use crate::util::{ExecutionContext, Result, check_memory, compute_weighted_mean, ensure};

const MAX_DEPTH: usize = 32;
const MAX_ACTIONS: usize = 1000;
/// The approximate number of segment tree updates in a day of one core.
const WORK_PER_DAY: f64 = 3e13;
/// Regrets are scaled to this total, so that sums of a few such totals are exact in `f64`.
const TOTAL_REGRET: f64 = (1_u64 << 50) as f64;

/// The hyperparameters of a [`PolicyTree`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PolicyParams {
    /// The maximum depth. Beyond 2, each split is the root of its node's best tree of depth 2.
    pub max_depth: usize,
    /// The minimum number of rows in a leaf.
    pub min_samples_leaf: usize,
    /// If set, a numeric feature that has more values is split only between this many quantile bins.
    pub max_bins: Option<usize>,
}

impl Default for PolicyParams {
    fn default() -> Self {
        Self { max_depth: 2, min_samples_leaf: 1, max_bins: None }
    }
}

impl PolicyTree {
    /// Fits the tree whose actions have the largest weighted sum of `rewards`, which has a column
    /// for each action.
    pub fn fit(
        data: &Dataset,
        rewards: ArrayView2<f64>,
        params: &PolicyParams,
        context: &ExecutionContext,
    ) -> Result<Self> {
        let (max_depth, action_count) = (params.max_depth, rewards.ncols());
        ensure!(
            (1..=MAX_DEPTH).contains(&max_depth),
            "max_depth must be 1 to {MAX_DEPTH}, not {max_depth}"
        );
        ensure!(params.min_samples_leaf > 0, "min_samples_leaf must be at least 1, not 0");
        ensure!(params.max_bins.is_none_or(|count| count > 1), "max_bins must be at least 2");
        ensure!(
            (2..=MAX_ACTIONS).contains(&action_count),
            "rewards must have 2 to {MAX_ACTIONS} columns, one for each action, not {action_count}"
        );
        let (row_count, feature_count) = (data.table.row_count(), data.table.column_count());
        let reward_copies = 4 + context.thread_count();
        check_memory(
            "the policy search",
            &[row_count, 14 * feature_count + 8 * reward_copies * action_count],
        )?;
        let rows: Vec<_> =
            (0..row_count as u32).filter(|&row| data.weight(row as usize) > 0.0).collect();
        let mut builder = PolicyBuilder {
            data,
            params,
            context,
            rewards: Outcomes::new("rewards", rewards, data)?,
            weights: (0..row_count).map(|row| data.weight(row)).collect(),
            bin_edges: vec![],
            nodes: vec![],
            is_optimal: max_depth <= 2,
        };
        let find_edges = |(): &mut (), feature| Ok(builder.find_bin_edges(feature, &rows));
        builder.bin_edges = context.map(0..feature_count, || (), find_edges)?;
        builder.is_optimal &= builder.bin_edges.iter().all(Vec::is_empty);
        builder.grow(&rows, max_depth)?;
        Self::new(builder.nodes, feature_count, builder.is_optimal)
    }
}

struct PolicyBuilder<'a> {
    data: &'a Dataset<'a>,
    params: &'a PolicyParams,
    context: &'a ExecutionContext,
    rewards: Outcomes,
    weights: Vec<f64>,
    /// For each feature that is binned, the upper edge of each bin. Otherwise it is empty.
    bin_edges: Vec<Vec<f64>>,
    nodes: Vec<PolicyNode>,
    is_optimal: bool,
}

impl PolicyBuilder<'_> {
    /// Appends the subtree of `rows`, which has at most `depth` levels of splits.
    fn grow(&mut self, rows: &[u32], depth: usize) -> Result<()> {
        let compute_mean = |y: &[f64]| {
            let mean =
                compute_weighted_mean(rows.iter().copied(), y, &self.weights, y[rows[0] as usize]);
            mean * self.rewards.scale
        };
        let rewards = self.rewards.outputs().map(compute_mean).collect();
        let weight = rows.iter().map(|&row| self.weights[row as usize]).sum();
        let index = self.nodes.len();
        self.nodes.push(PolicyNode { split: None, weight, rewards });
        let Some(split) = self.find_split(rows, depth)? else { return Ok(()) };
        let column = self.data.table.column(split.feature);
        let (right_rows, left_rows): (Vec<_>, Vec<_>) =
            rows.iter().partition(|&&row| split.sends_right(column.value(row as usize)));
        self.grow(&left_rows, depth - 1)?;
        self.nodes[index].split = Some(PolicySplit { right: self.nodes.len(), ..split });
        self.grow(&right_rows, depth - 1)
    }

    fn find_split(&mut self, rows: &[u32], depth: usize) -> Result<Option<PolicySplit>> {
        if depth == 0 {
            return Ok(None);
        }
        let (node, mut root) = (self.create_search_node(rows)?, None);
        if depth > 1 {
            let days = estimate_root_work(&node) * (depth - 1) as f64 / WORK_PER_DAY;
            ensure!(
                days < 1.0,
                "this search would take about {days:.0} days of CPU time; set max_depth=1, limit the \
                 thresholds with max_bins, or use fewer columns of X or of rewards"
            );
            self.is_optimal &= node.orderings.iter().all(tries_every_root);
            root = find_best_root(&node, self.context)?;
        }
        let best = Candidate::select_best([find_best_stump(&node, self.context)?, root]);
        let best = best.filter(|best| best.value > find_max(node.sum_rewards()));
        Ok(best.map(|best| self.create_split(rows, &node.orderings[best.ordering], &best.is_left)))
    }

    fn get_category_count(&self, feature: usize) -> Option<usize> {
        let columns = self.data.table.categorical_columns();
        columns.binary_search_by_key(&feature, |column| column.0).ok().map(|index| columns[index].1)
    }

    fn read_values(&self, feature: usize, rows: &[u32]) -> Vec<f64> {
        let mut values = vec![0.0; rows.len()];
        self.data.table.column(feature).read_rows(rows, &mut values);
        values
    }

    fn find_bin_edges(&self, feature: usize, rows: &[u32]) -> Vec<f64> {
        let (Some(bin_count), None) = (self.params.max_bins, self.get_category_count(feature))
        else {
            return vec![];
        };
        let mut values = self.read_values(feature, rows);
        values.retain(|value| !value.is_nan());
        values.sort_unstable_by(f64::total_cmp);
        if values.chunk_by(|a, b| a == b).count() <= bin_count {
            return vec![];
        }
        (1..=bin_count).map(|bin| values[bin * values.len() / bin_count - 1]).collect()
    }

    fn create_search_node(&self, rows: &[u32]) -> Result<SearchNode> {
        let list_orderings = |ranker: &mut Ranker, feature: usize| {
            let (mut values, edges) = (self.read_values(feature, rows), &self.bin_edges[feature]);
            for value in values.iter_mut().filter(|value| !edges.is_empty() && !value.is_nan()) {
                *value = edges.partition_point(|edge| edge < value) as f64;
            }
            let is_categorical = self.get_category_count(feature).is_some();
            Ok(Ordering::list(feature, is_categorical, ranker.compute_ranks(&values)))
        };
        let orderings =
            self.context.map(0..self.bin_edges.len(), Ranker::default, list_orderings)?;
        // Subtracting a row's best reward changes no decision, and leaves its negated regrets.
        let (mut rewards, mut total_regret) = (vec![], f64::MIN_POSITIVE);
        for row in rows.iter().map(|&row| row as usize) {
            let (row_rewards, weight) = (self.rewards.outputs().map(|y| y[row]), self.weights[row]);
            let best = find_max(self.rewards.outputs().map(|y| y[row]));
            rewards.extend(row_rewards.map(|reward| weight * (reward - best)));
            total_regret += weight * find_max(self.rewards.outputs().map(|y| best - y[row]));
        }
        rewards
            .iter_mut()
            .for_each(|reward| *reward = (*reward / total_regret * TOTAL_REGRET).round());
        Ok(SearchNode {
            rewards,
            action_count: self.rewards.output_count(),
            orderings: orderings.into_iter().flatten().collect(),
            min_leaf_size: self.params.min_samples_leaf,
            split_penalty: rows.len() as f64,
        })
    }

    /// Converts a split of keys to one of values. If no value is missing, missing values follow the
    /// child that has more weight.
    fn create_split(&self, rows: &[u32], ordering: &Ordering, is_left: &[bool]) -> PolicySplit {
        let feature = ordering.feature;
        let mut category_values = vec![f64::NAN; self.get_category_count(feature).unwrap_or(0)];
        let (mut missing_right, mut weights, mut bounds) = (None, [0.0; 2], [f64::NAN; 2]);
        for ((value, &key), &row) in
            self.read_values(feature, rows).into_iter().zip(&ordering.keys).zip(rows)
        {
            let is_right = !is_left[key as usize];
            weights[usize::from(is_right)] += self.weights[row as usize];
            if value.is_nan() {
                missing_right = Some(is_right);
            } else if ordering.is_categorical {
                category_values[value as usize] = f64::from(is_right);
            } else if is_right {
                bounds[1] = bounds[1].min(value);
            } else {
                bounds[0] = bounds[0].max(value);
            }
        }
        let threshold = match bounds {
            _ if ordering.is_categorical => 0.5,
            [_, high] if high.is_nan() => f64::INFINITY,
            [low, high] => compute_midpoint(low, high),
        };
        let missing_right = missing_right.unwrap_or(weights[1] > weights[0]);
        PolicySplit { feature, threshold, category_values, missing_right, right: 0 }
    }
}
