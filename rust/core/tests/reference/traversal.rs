//! Every traversal kernel gives the leaves of a naive traversal. The shape of a query selects the
//! kernel, so each model predicts several numbers of rows, in dense and in sparse form.

use ndarray::{Array1, Array2, s};
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use weald::explain::{find_leaf_nodes, predict_trees};
use weald::{
    Dataset, ExecutionContext, Forest, ForestParams, Node, Query, Regression, SparseRows, Splitter,
    Table, TreeModel, detect_instruction_sets,
};

use crate::support::tree::ReferenceTree;

/// Values that round to zero or overflow as `f32`, and others at the limits of its ranges.
const EDGE_VALUES: [f64; 10] = [
    f64::NAN,
    f64::INFINITY,
    f64::NEG_INFINITY,
    1e300,
    -1e300,
    1e-300,
    -1e-300,
    -0.0,
    3.5e38,
    1e-40,
];
const CATEGORY_COUNT: usize = 70;

struct Generator(Xoshiro256PlusPlus);

impl Generator {
    fn new() -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(0))
    }

    fn draw_index(&mut self, count: usize) -> usize {
        self.0.next_u32() as usize % count
    }

    fn draw_uniform(&mut self) -> f64 {
        self.draw_index(1 << 20) as f64 / f64::from(1 << 19) - 1.0
    }

    /// Fits on random outcomes. `has_categories` makes column 0 categorical.
    fn fit(&mut self, x: &Array2<f64>, has_categories: bool, params: &ForestParams) -> Forest {
        let mut table = Table::from(x.view());
        if has_categories {
            table = table.with_categories(0, CATEGORY_COUNT).unwrap();
        }
        let y = Array1::from_shape_simple_fn(x.nrows(), || self.draw_uniform());
        let (data, context) = (Dataset::new(table).unwrap(), ExecutionContext::default());
        Forest::fit(&data, &Regression::new(y.view()), params, &context).unwrap()
    }

    /// Replaces some numbers of `x` with edge values, thresholds and their neighbours.
    fn perturb(&mut self, x: &Array2<f64>, forest: &Forest) -> Array2<f64> {
        let (mut x, nodes) = (x.clone(), forest.ensemble().trees()[0].nodes());
        for mut row in x.rows_mut() {
            if let Node::Split { feature, threshold, .. } = nodes[self.draw_index(nodes.len())]
                && forest.ensemble().list_category_positions(0, feature).is_none()
            {
                let edge_value = EDGE_VALUES[self.draw_index(EDGE_VALUES.len())];
                let values = [threshold, threshold.next_up(), threshold.next_down(), edge_value];
                row[feature] = values[self.draw_index(values.len())];
            }
        }
        x
    }
}

fn create_params(tree_count: usize, float32_thresholds: bool) -> ForestParams {
    let mut params = ForestParams::regression();
    params.n_estimators = tree_count;
    (params.tree.min_samples_split, params.tree.float32_thresholds) = (2, float32_thresholds);
    params
}

/// Calls `check` with the dense form of `x` and, if `forest` accepts it, the sparse form.
fn check_each_storage(x: &Array2<f64>, forest: &Forest, check: impl Fn(&Table)) {
    check(&Table::from(x.view()));
    if forest.ensemble().list_category_positions(0, 0).is_none() {
        let (mut starts, mut columns, mut values) = (vec![0], vec![], vec![]);
        for row in x.rows() {
            for (column, &value) in (0..).zip(row).filter(|(_, value)| **value != 0.0) {
                columns.push(column);
                values.push(value);
            }
            starts.push(values.len());
        }
        check(&SparseRows::new(&starts, &columns, &values, x.ncols()).unwrap().into());
    }
}

fn assert_leaves_match(forest: &Forest, x: &Array2<f64>) {
    let tree_count = forest.ensemble().trees().len();
    let trees: Vec<_> = (0..tree_count).map(|index| ReferenceTree::new(x, forest, index)).collect();
    let expected = Array2::from_shape_fn((x.nrows(), tree_count), |(row, tree)| {
        trees[tree].find_leaf(|_| row) as u32
    });
    for row_count in [1, 3, 17, 100, x.nrows()] {
        let rows = s![..row_count, ..];
        check_each_storage(&x.slice(rows).to_owned(), forest, |table| {
            for (name, simd_level) in detect_instruction_sets() {
                let context = ExecutionContext::default().with_simd_level(simd_level);
                let leaves = find_leaf_nodes(forest, table, &context).unwrap();
                assert!(leaves == expected.slice(rows), "{row_count} rows differ with {name}");
            }
        });
    }
}

/// `thread_count` sets the size of the batches.
fn assert_oob_predictions_match(forest: &Forest, x: &Array2<f64>, thread_count: usize) {
    let context = ExecutionContext::default();
    let predictions = predict_trees(forest, &x.view().into(), &context).unwrap();
    let (mut sums, mut counts) = (vec![0.0; x.nrows()], vec![0.0; x.nrows()]);
    for tree in 0..forest.ensemble().trees().len() {
        let draw_counts = forest.ensemble().compute_sample_counts(tree).unwrap();
        for row in (0..x.nrows()).filter(|&row| draw_counts[row] == 0) {
            (sums[row], counts[row]) = (sums[row] + predictions[[row, tree, 0]], counts[row] + 1.0);
        }
    }
    let pool = rayon::ThreadPoolBuilder::new().num_threads(thread_count).build().unwrap();
    check_each_storage(x, forest, |table| {
        let actual = pool.install(|| forest.predict(Query::out_of_bag(table), &context)).unwrap();
        for ((&actual, sum), count) in actual.iter().zip(&sums).zip(&counts) {
            assert!(actual == sum / count || (actual.is_nan() && *count == 0.0));
        }
    });
}

#[test]
fn kernels_agree_with_narrow_wide_and_mixed_thresholds() {
    let mut generator = Generator::new();
    for (float32_thresholds, close_value_rate, has_categories) in [
        (true, 0, false),
        (true, 0, true),
        (true, 3, false),
        (true, 3, true),
        (true, 100, false),
        (false, 0, false),
        (false, 0, true),
    ] {
        let x = Array2::from_shape_fn((1300, 5), |(_, column)| match column {
            0 => generator.draw_index(CATEGORY_COUNT) as f64,
            // As in Unix times, `f32` cannot separate these values.
            1 if generator.draw_index(100) < close_value_rate => 1.7e9 + generator.draw_uniform(),
            2 if generator.draw_index(10) == 0 => f64::NAN,
            _ => generator.draw_uniform(),
        });
        let forest = generator.fit(&x, has_categories, &create_params(6, float32_thresholds));
        assert_leaves_match(&forest, &generator.perturb(&x, &forest));
        [1, 64].into_iter().for_each(|count| assert_oob_predictions_match(&forest, &x, count));
    }
}

#[test]
fn kernels_agree_on_trees_that_were_fitted_on_edge_values() {
    let mut generator = Generator::new();
    let x = Array2::from_shape_simple_fn((600, 3), || match generator.draw_index(100) {
        index if index < EDGE_VALUES.len() => EDGE_VALUES[index],
        _ => generator.draw_uniform(),
    });
    let forest = generator.fit(&x, false, &create_params(6, true));
    assert_leaves_match(&forest, &generator.perturb(&x, &forest));
}

#[test]
fn kernels_agree_on_a_tree_whose_nodes_need_32_bit_indices() {
    let mut generator = Generator::new();
    let x = Array2::from_shape_simple_fn((60_000, 2), || generator.draw_uniform());
    let mut params = create_params(1, true);
    params.tree.splitter = Splitter::Random;
    let forest = generator.fit(&x, false, &params);
    assert!(forest.ensemble().trees()[0].leaf_count() > 1 << 15);
    assert_leaves_match(&forest, &generator.perturb(&x, &forest));
}

#[test]
fn kernels_agree_on_wide_and_very_sparse_tables() {
    let mut generator = Generator::new();
    let x = Array2::from_shape_fn((400, 1500), |(_, column)| {
        let is_stored = generator.draw_index(column + 2) == 0;
        if is_stored { generator.draw_uniform() } else { 0.0 }
    });
    let forest = generator.fit(&x, false, &create_params(4, true));
    assert_leaves_match(&forest, &generator.perturb(&x, &forest));
    assert_oob_predictions_match(&forest, &x, 2);
}

#[test]
fn kernels_agree_where_only_some_trees_have_splits() {
    let mut generator = Generator::new();
    let x = Array2::from_shape_fn((300, 1), |(row, _)| f64::from(row == 0));
    let forest = generator.fit(&x, false, &create_params(20, true));
    assert!(forest.ensemble().trees().iter().any(|tree| tree.leaf_count() == 1));
    assert_leaves_match(&forest, &x);
}

#[test]
fn a_regression_forest_takes_at_most_10_bytes_per_node() {
    let mut generator = Generator::new();
    let x = Array2::from_shape_fn((2000, 5), |(_, column)| match column {
        0 => generator.draw_index(CATEGORY_COUNT) as f64,
        _ => generator.draw_uniform(),
    });
    for tree in generator.fit(&x, true, &create_params(3, true)).ensemble().trees() {
        assert!(tree.size_in_bytes() <= 10 * tree.node_count());
    }
}
