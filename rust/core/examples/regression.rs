//! Fits a forest, scores it out of bag, and predicts from its saved bytes.

use ndarray::Array2;
use weald::{Dataset, ExecutionContext, Forest, ForestParams, Model, Query, Regression, Table};

fn main() -> weald::Result<()> {
    let x =
        Array2::from_shape_fn((2000, 3), |(row, column)| ((row * (column + 2) * 37) % 101) as f64);
    let y = &x.column(0).mapv(f64::sqrt) + &x.column(1).mapv(|value| f64::from(value > 50.0));

    let (table, context) = (Table::from(x.view()), ExecutionContext::default());
    let (data, target) = (Dataset::new(x.view())?, Regression::new(y.view()));
    let forest = Forest::fit(&data, &target, &ForestParams::regression(), &context)?;

    let out_of_bag = forest.predict(Query::out_of_bag(&table), &context)?;
    let squares = (&out_of_bag.column(0) - &y).pow2().sum();
    println!("out-of-bag RMSE: {:.4}", (squares / y.len() as f64).sqrt());

    let bytes = Model::from(forest).to_bytes(&context)?;
    let loaded = Model::from_bytes(&bytes, &context)?;
    let predictions = loaded.predictor().predict((&table).into(), &context)?;
    println!("row 1: {:.3}, predicted as {:.3}", y[1], predictions[[1, 0]]);
    Ok(())
}
