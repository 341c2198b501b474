//! A naive traversal of a fitted tree, and a brute-force split search on its nodes.

use ndarray::Array2;
use weald::{Node, Splitter, TreeModel, TreeParams};

use super::criterion::ReferenceCriterion;

/// The nodes of a fitted tree, with the feature values that it compares with its thresholds.
pub struct ReferenceTree {
    /// In preorder, so the left child of a split is the next node.
    pub nodes: Vec<Node>,
    /// Indexed by feature and then by row. A category is replaced by its position in the tree's
    /// category order.
    columns: Vec<Vec<f64>>,
}

fn goes_left(value: f64, threshold: f64, missing_right: bool) -> bool {
    if value.is_nan() { !missing_right } else { value <= threshold }
}

impl ReferenceTree {
    pub fn new(x: &Array2<f64>, model: &dyn TreeModel, tree_index: usize) -> Self {
        let columns = x.columns().into_iter().enumerate().map(|(column, values)| {
            let positions = model.ensemble().list_category_positions(tree_index, column);
            let encode = |&value: &f64| match &positions {
                Some(positions) if !value.is_nan() => positions[value as usize],
                _ => value,
            };
            values.iter().map(encode).collect()
        });
        Self { nodes: model.ensemble().trees()[tree_index].nodes(), columns: columns.collect() }
    }

    /// Returns the feature and the two children of `node`, or `None` if it is a leaf.
    pub fn get_split(&self, node: usize) -> Option<(usize, [usize; 2])> {
        let Node::Split { feature, right, .. } = self.nodes[node] else { return None };
        Some((feature, [node + 1, right]))
    }

    /// Returns the node, the feature and the two children of each split, in preorder.
    pub fn iter_splits(&self) -> impl Iterator<Item = (usize, usize, [usize; 2])> {
        (0..self.nodes.len()).filter_map(|node| {
            self.get_split(node).map(|(feature, children)| (node, feature, children))
        })
    }

    /// Returns the nodes that are leaves, from left to right.
    pub fn iter_leaves(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|&node| self.get_split(node).is_none())
    }

    /// Returns the child of the split `node` that `row` goes to.
    pub fn find_child(&self, node: usize, row: usize) -> usize {
        let Node::Split { feature, threshold, missing_right, right } = self.nodes[node] else {
            panic!("node {node} is a leaf");
        };
        if goes_left(self.columns[feature][row], threshold, missing_right) {
            node + 1
        } else {
            right
        }
    }

    /// Returns the leaf node of a row whose value of each feature is that of `get_row(feature)`.
    pub fn find_leaf(&self, get_row: impl Fn(usize) -> usize) -> usize {
        let mut node = 0;
        while let Some((feature, _)) = self.get_split(node) {
            node = self.find_child(node, get_row(feature));
        }
        node
    }

    /// Returns, for each node, those of `rows` that reach it.
    pub fn route_rows(&self, rows: &[usize]) -> Vec<Vec<usize>> {
        let mut node_rows = vec![vec![]; self.nodes.len()];
        node_rows[0] = rows.to_vec();
        for (node, _, [left, right]) in self.iter_splits() {
            (node_rows[left], node_rows[right]) =
                node_rows[node].iter().partition(|&&row| self.find_child(node, row) == left);
        }
        node_rows
    }

    /// Returns, for each leaf from left to right, those of `rows` that reach it.
    pub fn group_by_leaf(&self, rows: &[usize]) -> Vec<Vec<usize>> {
        let node_rows = self.route_rows(rows);
        self.iter_leaves().map(|leaf| node_rows[leaf].clone()).collect()
    }

    /// Returns the depth of each node.
    pub fn compute_depths(&self) -> Vec<usize> {
        let mut depths = vec![0; self.nodes.len()];
        for (node, _, children) in self.iter_splits() {
            children.into_iter().for_each(|child| depths[child] = depths[node] + 1);
        }
        depths
    }

    /// Returns the maximum of `compute_gain(children)` over every split of `rows` on `feature`,
    /// with missing values on either side. Returns `None` if no split has a gain.
    pub fn find_max_gain(
        &self,
        feature: usize,
        rows: &[usize],
        compute_gain: impl Fn([&[usize]; 2]) -> Option<f64>,
    ) -> Option<f64> {
        let values = &self.columns[feature];
        let mut thresholds: Vec<f64> = rows.iter().map(|&row| values[row]).collect();
        let has_missing = thresholds.iter().any(|value| value.is_nan());
        thresholds.retain(|value| !value.is_nan());
        thresholds.sort_by(f64::total_cmp);
        thresholds.dedup();
        let mut gains = vec![];
        for &missing_right in if has_missing { &[true, false][..] } else { &[true] } {
            for &threshold in &thresholds {
                let (left, right): (Vec<usize>, Vec<usize>) =
                    rows.iter().partition(|&&row| goes_left(values[row], threshold, missing_right));
                gains.extend(compute_gain([&left, &right]));
            }
        }
        gains.into_iter().reduce(f64::max)
    }

    /// Asserts that each split of the tree, which was trained on `rows`, is feasible and is the
    /// best on its feature.
    ///
    /// The features that a node sampled are unknown, but none of them can have a better split. At
    /// least `max_features` features must therefore have no better split than the node's, or no
    /// feasible split if the node is a leaf. Without feature subsampling, that is every feature.
    pub fn assert_optimal_splits(
        &self,
        criterion: &impl ReferenceCriterion,
        params: &TreeParams,
        rows: &[usize],
    ) {
        let (node_rows, depths) = (self.route_rows(rows), self.compute_depths());
        let max_features = params.max_features.resolve_count(self.columns.len());
        for (node, rows) in node_rows.iter().enumerate() {
            let split = self.get_split(node);
            if rows.len() < params.min_samples_split || params.max_depth == Some(depths[node]) {
                assert!(split.is_none(), "node {node} violates min_samples_split or max_depth");
                continue;
            }
            let gain = split.map(|(_, children)| {
                let gain =
                    criterion.compute_gain(rows, children.map(|child| &node_rows[child][..]));
                gain.unwrap_or_else(|| panic!("the split of node {node} is infeasible"))
            });
            if params.splitter == Splitter::Random {
                continue;
            }
            let max_gains: Vec<_> = (0..self.columns.len())
                .map(|feature| {
                    self.find_max_gain(feature, rows, |children| {
                        criterion.compute_gain(rows, children)
                    })
                })
                .collect();
            let is_dominated =
                |max_gain: &&Option<f64>| criterion.is_at_least(rows, gain, **max_gain);
            assert!(
                split.is_none_or(|(feature, _)| is_dominated(&&max_gains[feature]))
                    && max_gains.iter().filter(is_dominated).count() >= max_features,
                "node {node} has the split {split:?} with gain {gain:?}, but the features' maximum \
                 gains are {max_gains:?}"
            );
        }
    }
}
