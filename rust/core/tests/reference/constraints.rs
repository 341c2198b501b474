//! Best-first growth, pruning and monotonic constraints are compared with their definitions.

use ndarray::{Array1, Axis, array};
use proptest::prelude::*;
use proptest::sample::select;
use weald::{ExecutionContext, ForestParams, Honesty, Query, Splitter, Table, TreeParams};

use crate::support::case::{Case, generate_cases};
use crate::support::criterion::{ImpurityCriterion, Loss, ReferenceCriterion};
use crate::support::tree::ReferenceTree;
use crate::support::{assert_all_close, assert_close, create_seeded_config};

/// Returns a strategy for cases of one tree with optimal splits.
fn generate_tree_cases() -> impl Strategy<Value = Case> {
    let cases =
        prop_oneof![9 => generate_cases(2..60, None), 1 => generate_cases(100..300, Some(3))];
    cases.prop_map(|mut case| {
        (case.params.n_estimators, case.params.tree.splitter) = (1, Splitter::Best);
        case
    })
}

/// Fits the tree of `case` with the same seed, after `set_params` has changed its parameters.
fn refit_tree(case: &Case, set_params: impl FnOnce(&mut TreeParams)) -> ReferenceTree {
    let mut case = case.clone();
    set_params(&mut case.params.tree);
    ReferenceTree::new(&case.x, &case.fit(&ExecutionContext::default()), 0)
}

/// Asserts that each increment of `max_leaf_nodes` adds the best split of any leaf, if one exists.
fn assert_best_first_growth(case: &Case) {
    let criterion = ImpurityCriterion::new(case, &case.fit(&ExecutionContext::default()), 0);
    let TreeParams { min_samples_split, max_depth, .. } = case.params.tree;
    // The (rows, depth) of each leaf of the previous tree.
    let mut leaves = vec![(criterion.rows.clone(), 0)];
    for max_leaf_nodes in 2..10 {
        let tree = refit_tree(case, |params| params.max_leaf_nodes = Some(max_leaf_nodes));
        let mut gains = vec![];
        for (rows, depth) in &leaves {
            if rows.len() >= min_samples_split && Some(*depth) != max_depth {
                gains.extend((0..case.x.ncols()).filter_map(|feature| {
                    tree.find_max_gain(feature, rows, |children| {
                        criterion.compute_gain(rows, children)
                    })
                }));
            }
        }
        let max_gain = gains.into_iter().reduce(f64::max);

        let leaf_rows = tree.group_by_leaf(&criterion.rows);
        let index = leaves.iter().zip(&leaf_rows).position(|((before, _), after)| before != after);
        let gain = index.map(|index| {
            let ((parent, depth), [left, right]) =
                (leaves[index].clone(), [index, index + 1].map(|leaf| &leaf_rows[leaf]));
            leaves.splice(index..=index, [(left.clone(), depth + 1), (right.clone(), depth + 1)]);
            criterion.compute_gain(&parent, [left, right]).expect("the new split is feasible")
        });
        assert!(leaves.iter().map(|(rows, _)| rows).eq(&leaf_rows), "at most one split is new");
        assert_eq!(gain.is_some(), max_gain.is_some());
        assert!(
            criterion.is_at_least(&criterion.rows, gain, max_gain),
            "max_leaf_nodes={max_leaf_nodes} adds a gain of {gain:?}, but {max_gain:?} is possible"
        );
    }
}

/// A fitted tree, from which the reference implementations remove splits.
struct UnprunedTree<'a> {
    tree: ReferenceTree,
    criterion: ImpurityCriterion<'a>,
    node_rows: Vec<Vec<usize>>,
}

impl<'a> UnprunedTree<'a> {
    fn fit(case: &'a Case) -> Self {
        let forest = case.fit(&ExecutionContext::default());
        let tree = ReferenceTree::new(&case.x, &forest, 0);
        let criterion = ImpurityCriterion::new(case, &forest, 0);
        Self { node_rows: tree.route_rows(&criterion.rows), tree, criterion }
    }

    /// Returns the impurity of `node` times its fraction of the total weight.
    fn compute_risk(&self, node: usize) -> f64 {
        self.criterion.compute_loss(&self.node_rows[node]) / self.criterion.total_weight
    }

    /// Returns the leaves below `node` if growth stops at each split that decreases the risk by
    /// less than `min_decrease`.
    fn truncate(&self, node: usize, min_decrease: f64) -> Vec<usize> {
        if let Some((_, [left, right])) = self.tree.get_split(node)
            && self.compute_risk(node) - self.compute_risk(left) - self.compute_risk(right)
                >= min_decrease
        {
            return [left, right].map(|child| self.truncate(child, min_decrease)).concat();
        }
        vec![node]
    }

    /// Returns the leaves of the subtree at `node` that minimises risk + `alpha` × leaf count.
    fn prune(&self, node: usize, alpha: f64) -> Vec<usize> {
        let Some((_, children)) = self.tree.get_split(node) else { return vec![node] };
        let leaves = children.map(|child| self.prune(child, alpha)).concat();
        let cost: f64 = leaves.iter().map(|&leaf| self.compute_risk(leaf) + alpha).sum();
        if cost < self.compute_risk(node) + alpha { leaves } else { vec![node] }
    }

    /// Asserts that the leaves of `tree` have the same rows as the nodes `expected_leaves`.
    fn assert_same_leaves(&self, tree: &ReferenceTree, expected_leaves: &[usize]) {
        let expected: Vec<_> =
            expected_leaves.iter().map(|&leaf| &self.node_rows[leaf][..]).collect();
        assert_eq!(tree.group_by_leaf(&self.criterion.rows), expected);
    }
}

/// Converts `case` to one that supports monotonic constraints, and constrains its numeric features.
fn add_monotonic_constraints(case: &mut Case, directions: &[i8]) {
    case.keep_first_output();
    match case.loss {
        Loss::AbsoluteError => case.loss = Loss::SquaredError,
        Loss::Gini | Loss::Entropy => case.y.mapv_inplace(|class| class % 2.0),
        Loss::SquaredError | Loss::Poisson => {}
    }
    case.params.tree.monotonic_cst = directions[..case.x.ncols()].to_vec();
    for &(column, _) in &case.categorical_columns {
        case.params.tree.monotonic_cst[column] = 0;
    }
}

/// Checks a tree against scikit-learn's algorithm. A split on a constrained feature needs child
/// means that are in order and within the node's bounds, and their midpoint bounds both subtrees.
fn assert_optimal_monotonic_tree(case: &Case) {
    let (context, params) = (ExecutionContext::default(), &case.params.tree);
    let forest = case.fit(&context);
    let predictions = forest.predict(&Table::from(case.x.view()), &context).unwrap();
    let tree = ReferenceTree::new(&case.x, &forest, 0);
    let criterion = ImpurityCriterion::new(case, &forest, 0);
    let (node_rows, depths) = (tree.route_rows(&criterion.rows), tree.compute_depths());
    let compute_mean = |rows: &[usize]| criterion.compute_mean(case.y.column(0), rows);
    // Missing values have no order, so a split that only separates them has no direction.
    let get_direction = |feature: usize, children: [&[usize]; 2]| {
        let is_missing = |&row: &usize| case.x[[row, feature]].is_nan();
        let separates_missing =
            !children[0].iter().any(is_missing) && children[1].iter().all(is_missing);
        if separates_missing { 0 } else { params.monotonic_cst[feature] }
    };
    let mut bounds = vec![(f64::NEG_INFINITY, f64::INFINITY); node_rows.len()];
    for (node, rows) in node_rows.iter().enumerate() {
        let (lower, upper) = bounds[node];
        // Rounding error decides whether a split at a bound is feasible. The fitted split may
        // therefore miss the constraints by `margin`, and its competitors must meet them by
        // as much.
        let compute_gain = |feature: usize, children: [&[usize]; 2], margin: f64| {
            let gain = criterion.compute_gain(rows, children)?;
            let (direction, [left, right]) =
                (get_direction(feature, children), children.map(compute_mean));
            let is_feasible = (direction == 0 || f64::from(direction) * (right - left) >= margin)
                && left.min(right) >= lower + margin
                && left.max(right) <= upper - margin;
            (params.monotonic_cst[feature] == 0 || is_feasible).then_some(gain)
        };
        let mut gain = None;
        if let Some((feature, [left, right])) = tree.get_split(node) {
            let children = [&node_rows[left][..], &node_rows[right]];
            gain = compute_gain(feature, children, -1e-9);
            assert!(
                gain.is_some(),
                "{:?} is infeasible: it has child means {:?} and bounds [{lower}, {upper}]",
                tree.nodes[node],
                children.map(compute_mean)
            );
            let midpoint =
                compute_mean(children[0]).midpoint(compute_mean(children[1])).clamp(lower, upper);
            (bounds[left], bounds[right]) = match get_direction(feature, children) {
                1 => ((lower, midpoint), (midpoint, upper)),
                -1 => ((midpoint, upper), (lower, midpoint)),
                _ => ((lower, upper), (lower, upper)),
            };
        } else {
            // The last column is the outcome, or the probability of the second class.
            let prediction = predictions[[rows[0], predictions.ncols() - 1]];
            assert_close(prediction, compute_mean(rows).clamp(lower, upper));
        }
        if rows.len() >= params.min_samples_split && params.max_depth != Some(depths[node]) {
            for feature in 0..case.x.ncols() {
                let max_gain = tree
                    .find_max_gain(feature, rows, |children| compute_gain(feature, children, 1e-9));
                assert!(
                    criterion.is_at_least(rows, gain, max_gain),
                    "node {node} has a gain of {gain:?}, but feature {feature} has {max_gain:?}"
                );
            }
        }
    }
}

/// Asserts that each row's prediction is monotonic in each constrained feature.
fn assert_monotonic_predictions(case: &Case) {
    let (context, table) = (ExecutionContext::default(), Table::from(case.x.view()));
    let forest = case.fit(&context);
    for (feature, &direction) in case.params.tree.monotonic_cst.iter().enumerate() {
        let mut values = case.x.column(feature).to_vec();
        values.retain(|value| !value.is_nan());
        values.sort_by(f64::total_cmp);
        values.dedup();
        if direction == 0 || values.is_empty() {
            continue;
        }
        let (points, features) = (Array1::from(values).insert_axis(Axis(1)), [feature]);
        let query = Query::on_grid(&table, &features, points.view()).unwrap();
        let predictions = forest.predict(query, &context).unwrap();
        for curve in predictions.column(predictions.ncols() - 1).to_vec().chunks(points.nrows()) {
            let is_monotonic = curve.is_sorted_by(|a, b| f64::from(direction) * (b - a) >= -1e-12);
            assert!(
                is_monotonic,
                "feature {feature} has direction {direction}, but gives {curve:?}"
            );
        }
    }
}

proptest! {
    #![proptest_config(create_seeded_config(300))]

    #[test]
    fn max_leaf_nodes_adds_splits_in_order_of_gain(case in generate_tree_cases()) {
        assert_best_first_growth(&case);
    }

    #[test]
    fn min_impurity_decrease_stops_at_the_first_smaller_decrease(
        case in generate_tree_cases(),
        root_risk_fraction in 0.001..0.15,
    ) {
        let unpruned = UnprunedTree::fit(&case);
        let min_decrease = root_risk_fraction * unpruned.compute_risk(0);
        let tree = refit_tree(&case, |params| params.min_impurity_decrease = min_decrease);
        unpruned.assert_same_leaves(&tree, &unpruned.truncate(0, min_decrease));
    }

    #[test]
    fn ccp_alpha_selects_the_subtree_of_minimal_cost_complexity(
        case in generate_tree_cases(),
        root_risk_fraction in 0.001..0.15,
    ) {
        let unpruned = UnprunedTree::fit(&case);
        let alpha = root_risk_fraction * unpruned.compute_risk(0);
        let tree = refit_tree(&case, |params| params.ccp_alpha = alpha);
        unpruned.assert_same_leaves(&tree, &unpruned.prune(0, alpha));
    }

    #[test]
    fn splits_are_optimal_subject_to_monotonic_constraints(
        mut case in generate_tree_cases(),
        directions in prop::array::uniform7(-1..=1_i8),
    ) {
        add_monotonic_constraints(&mut case, &directions);
        let directions = &case.params.tree.monotonic_cst;
        for (mut values, direction) in case.x.columns_mut().into_iter().zip(directions) {
            if *direction != 0 {
                values.mapv_inplace(|value| if value.is_nan() { 0.0 } else { value });
            }
        }
        assert_optimal_monotonic_tree(&case);
    }

    #[test]
    fn splits_are_optimal_if_monotonic_features_have_missing_values(
        mut case in generate_tree_cases(),
        directions in prop::array::uniform7(-1..=1_i8),
    ) {
        add_monotonic_constraints(&mut case, &directions);
        assert_optimal_monotonic_tree(&case);
    }

    #[test]
    fn predictions_satisfy_monotonic_constraints(
        mut case in generate_cases(10..60, None),
        directions in prop::array::uniform7(-1..=1_i8),
        honesty in select(vec![None, Some(Honesty::default())]),
    ) {
        add_monotonic_constraints(&mut case, &directions);
        case.params.honesty = honesty;
        assert_monotonic_predictions(&case);
    }
}

#[test]
fn monotonic_constraints_allow_any_prediction_for_missing_values() {
    let context = ExecutionContext::default();
    for direction in [-1, 1] {
        let tree = TreeParams { monotonic_cst: vec![direction], ..TreeParams::default() };
        let case = Case {
            x: array![[0.0], [1.0], [f64::NAN], [f64::NAN]],
            categorical_columns: vec![],
            y: array![[1.0], [1.0], [0.0], [0.0]],
            weights: Array1::ones(4),
            loss: Loss::SquaredError,
            params: ForestParams { tree, ..ForestParams::single_tree() },
        };
        let predictions = case.fit(&context).predict(&Table::from(case.x.view()), &context);
        assert_all_close(&predictions.unwrap(), &case.y);
    }
}
