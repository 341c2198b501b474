//! Random regression and classification problems, with random hyperparameters.

use std::ops::Range;

use ndarray::{Array1, Array2};
use proptest::prelude::*;
use proptest::test_runner::TestRng;
use weald::{
    BoostedTrees, BoostingParams, Classification, ClassificationLoss, Dataset, ExecutionContext,
    Forest, ForestParams, Regression, RegressionLoss, SparseRows, Splitter, Table, TreeParams,
};

use super::criterion::Loss;

/// Training data, with the loss and the hyperparameters of a forest.
#[derive(Clone)]
pub struct Case {
    pub x: Array2<f64>,
    /// (column, category count) pairs.
    pub categorical_columns: Vec<(usize, usize)>,
    /// The outcomes or class labels, with a column for each output.
    pub y: Array2<f64>,
    pub weights: Array1<f64>,
    pub loss: Loss,
    pub params: ForestParams,
}

impl std::fmt::Debug for Case {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter
            .debug_struct("Case")
            .field("x", &self.x.dim())
            .field("categorical_columns", &self.categorical_columns)
            .field("y", &self.y.dim())
            .field("loss", &self.loss)
            .field("params", &self.params)
            .finish_non_exhaustive()
    }
}

impl Case {
    pub fn create_dataset(&self) -> Dataset<'_> {
        let table = create_table(&self.x, &self.categorical_columns);
        Dataset::new(table).unwrap().with_weights(self.weights.view()).unwrap()
    }

    pub fn fit(&self, context: &ExecutionContext) -> Forest {
        self.fit_dataset(&self.create_dataset(), context)
    }

    /// Fits on the compressed sparse row form of `x`, in which every column is numeric.
    pub fn fit_sparse(&self, context: &ExecutionContext) -> Forest {
        let (mut starts, mut columns, mut values) = (vec![0], vec![], vec![]);
        for row in self.x.rows() {
            for (column, &value) in (0..).zip(row).filter(|(_, value)| **value != 0.0) {
                columns.push(column);
                values.push(value);
            }
            starts.push(values.len());
        }
        let table = SparseRows::new(&starts, &columns, &values, self.x.ncols()).unwrap();
        let data = Dataset::new(table).unwrap().with_weights(self.weights.view()).unwrap();
        self.fit_dataset(&data, context)
    }

    fn fit_dataset(&self, data: &Dataset, context: &ExecutionContext) -> Forest {
        let labels = self.create_labels();
        let regress =
            |loss| Forest::fit(data, &Regression { y: self.y.view(), loss }, &self.params, context);
        let classify = |loss| {
            let (y, class_counts) = (labels.view(), self.count_classes());
            let target = Classification { y, class_counts, loss, balance_samples: false };
            Forest::fit(data, &target, &self.params, context)
        };
        let forest = match self.loss {
            Loss::SquaredError => regress(RegressionLoss::SquaredError),
            Loss::Poisson => regress(RegressionLoss::Poisson),
            Loss::AbsoluteError => regress(RegressionLoss::AbsoluteError),
            Loss::Gini => classify(ClassificationLoss::Gini),
            Loss::Entropy => classify(ClassificationLoss::Entropy),
        };
        forest.unwrap()
    }

    /// Boosts by squared error, or by cross-entropy if the case is a classification, which must
    /// have one output.
    pub fn fit_boosted_trees(&self, params: &BoostingParams) -> BoostedTrees {
        let (data, context) = (self.create_dataset(), ExecutionContext::default());
        let model = if self.loss.is_classification() {
            let labels = self.create_labels();
            BoostedTrees::fit(&data, &Classification::new(labels.column(0)), params, &context)
        } else {
            let target = Regression { y: self.y.view(), loss: RegressionLoss::SquaredError };
            BoostedTrees::fit(&data, &target, params, &context)
        };
        model.unwrap()
    }

    /// Keeps only the first output, and ensures that a classification has at least two classes.
    pub fn keep_first_output(&mut self) {
        self.y = self.y.slice(ndarray::s![.., ..1]).to_owned();
        if self.loss.is_classification() {
            self.y[[0, 0]] = 1.0;
        }
    }

    pub fn create_labels(&self) -> Array2<u32> {
        self.y.mapv(|label| label as u32)
    }

    /// Returns the number of classes in each output.
    pub fn count_classes(&self) -> Vec<usize> {
        self.y
            .columns()
            .into_iter()
            .map(|y| y.fold(0.0, |a: f64, &b| a.max(b)) as usize + 1)
            .collect()
    }

    /// Returns the targets in the layout of a prediction: the outcomes of a regression, or the
    /// concatenated one-hot encodings of a classification's outputs.
    pub fn encode_targets(&self) -> Array2<f64> {
        if !self.loss.is_classification() {
            return self.y.clone();
        }
        let columns: Vec<(usize, usize)> = (self.count_classes().into_iter().enumerate())
            .flat_map(|(output, class_count)| (0..class_count).map(move |class| (output, class)))
            .collect();
        Array2::from_shape_fn((self.y.nrows(), columns.len()), |(row, column)| {
            let (output, class) = columns[column];
            f64::from(self.y[[row, output]] as usize == class)
        })
    }
}

pub fn create_table<'a>(x: &'a Array2<f64>, categorical_columns: &[(usize, usize)]) -> Table<'a> {
    categorical_columns.iter().fold(x.view().into(), |table: Table, &(column, category_count)| {
        table.with_categories(column, category_count).unwrap()
    })
}

pub fn choose<T: Copy>(rng: &mut TestRng, options: &[T]) -> T {
    options[rng.random_range(0..options.len())]
}

/// Returns a feature matrix and its (column, category count) pairs. Each column is continuous,
/// sparse, discrete or categorical, and may have missing values.
pub fn generate_features(
    rng: &mut TestRng,
    row_count: usize,
) -> (Array2<f64>, Vec<(usize, usize)>) {
    let mut x = Array2::zeros((row_count, rng.random_range(1..8)));
    let mut categorical_columns = vec![];
    for (column, mut values) in x.columns_mut().into_iter().enumerate() {
        let (kind, cardinality) = (rng.random_range(0..4), choose(rng, &[1, 2, 5, 30, 200]));
        let missing_probability = choose(rng, &[0.0, 0.0, 0.05, 0.6]);
        values.mapv_inplace(|_| match kind {
            _ if rng.random_bool(missing_probability) => f64::NAN,
            0 => rng.random::<f64>(),
            1 => f64::from(rng.random_bool(0.2)) * (rng.random::<f64>() - 0.3),
            _ => rng.random_range(0..cardinality) as f64,
        });
        categorical_columns.extend((kind == 3).then_some((column, cardinality)));
    }
    (x, categorical_columns)
}

/// Returns sample weights that are small integers, log-uniform, binary or all 1.
pub fn generate_weights(rng: &mut TestRng, row_count: usize) -> Array1<f64> {
    let kind = rng.random_range(0..5);
    Array1::from_shape_fn(row_count, |row| match kind {
        0 => f64::from(rng.random_range(1..4)),
        1 => (8.0 * rng.random::<f64>()).exp(),
        2 => f64::from(row == 0 || rng.random_bool(0.7)),
        _ => 1.0,
    })
}

/// Returns one to three outputs that are valid for `loss`, and may depend on the first feature.
fn generate_targets(rng: &mut TestRng, x: &Array2<f64>, loss: Loss) -> Array2<f64> {
    let signal_to_noise = choose(rng, &[0.0, 0.3, 3.0]);
    let class_count = f64::from(choose(rng, &[2, 2, 2, 3, 3, 9, 9, 70]));
    let (output_count, exponent) = (choose(rng, &[1, 1, 1, 2, 3]), choose(rng, &[1, 1, 5]));
    Array2::from_shape_fn((x.nrows(), output_count), |(row, _)| {
        let signal = if x[[row, 0]].is_nan() { 1.0 } else { x[[row, 0]].sin().abs() };
        // The latent outcome is in [0, 1), and the exponent skews it.
        let latent = ((signal_to_noise * signal + rng.random::<f64>()) / (signal_to_noise + 1.0))
            .powi(exponent);
        match loss {
            Loss::SquaredError | Loss::AbsoluteError => latent,
            Loss::Poisson => (6.0 * latent).floor() + f64::from(row == 0),
            Loss::Gini | Loss::Entropy => (class_count * latent).floor(),
        }
    })
}

/// Returns a strategy for cases of two trees, with a row count in `row_counts`.
pub fn generate_cases(
    row_counts: Range<usize>,
    max_depth: Option<usize>,
) -> impl Strategy<Value = Case> {
    use Loss::{AbsoluteError, Entropy, Gini, Poisson, SquaredError};
    use Splitter::{Best, Random};

    row_counts.prop_perturb(move |row_count, mut rng| {
        let rng = &mut rng;
        let (x, categorical_columns) = generate_features(rng, row_count);
        let loss =
            choose(rng, &[SquaredError, SquaredError, Poisson, AbsoluteError, Gini, Gini, Entropy]);
        let y = generate_targets(rng, &x, loss);
        let tree = TreeParams {
            splitter: choose(rng, &[Best, Best, Best, Random]),
            max_depth,
            float32_thresholds: rng.random(),
            min_samples_split: choose(rng, &[2, 2, 6]),
            min_samples_leaf: choose(rng, &[1, 1, 3, 1 + row_count / 5]),
            min_weight_fraction_leaf: choose(rng, &[0.0, 0.0, 0.11]),
            ..TreeParams::default()
        };
        let params = ForestParams {
            n_estimators: 2,
            bootstrap: rng.random(),
            seed: rng.random(),
            tree,
            ..ForestParams::single_tree()
        };
        Case { x, categorical_columns, y, weights: generate_weights(rng, row_count), loss, params }
    })
}
