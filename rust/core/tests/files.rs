//! Model files round-trip exactly, and the loader rejects corrupt ones without panicking.

mod support;

use ndarray::Array2;
use proptest::prelude::*;
use support::case::generate_cases;
use support::corruption::load_and_use;
use support::create_seeded_config;
use weald::{
    Dataset, ExecutionContext, Forest, ForestParams, LocalLinearRegression, Model, OutputGroup,
    PolicyParams, PolicyTree, Predictor, Schema, Table,
};

fn read_released_file(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/../../tests/models/format1/{name}.weald", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

/// Alters each byte at `offsets` in three ways. Some of the files must load, and some must not.
fn corrupt_each_byte(file: &[u8], offsets: std::ops::Range<usize>) {
    let loads = |(offset, change): (usize, u8)| {
        let mut corrupt = file.to_vec();
        corrupt[offset] = corrupt[offset].wrapping_add(change);
        load_and_use(&corrupt)
    };
    let edits = offsets.flat_map(|offset| [1, 9, 255].map(|change| (offset, change)));
    let results: Vec<_> = edits.map(loads).collect();
    assert!(results.contains(&true) && results.contains(&false));
}

#[test]
fn every_truncation_and_every_altered_byte_is_rejected() {
    let (file, context) = (read_released_file("step"), ExecutionContext::default());
    for offset in 0..file.len() {
        let mut corrupt = file.clone();
        corrupt[offset] ^= 0x10;
        assert!(Model::from_bytes(&corrupt, &context).is_err());
        assert!(Model::from_bytes(&file[..offset], &context).is_err());
    }
}

#[test]
fn corrupt_trees_with_a_valid_checksum_cause_no_panic() {
    let context = ExecutionContext::default();
    for name in ["regressor", "classifier", "quantiles", "causal"] {
        let model = Model::from_bytes(&read_released_file(name), &context).unwrap();
        let tree = model.predictor().get_forest().unwrap().select_tree(0).unwrap();
        let file = Model::from(tree).to_bytes(&context).unwrap();
        corrupt_each_byte(&file, 0..file.len());
    }
}

#[test]
fn corrupt_models_with_a_valid_checksum_cause_no_panic() {
    let (released, context) = (read_released_file("step"), ExecutionContext::default());
    corrupt_each_byte(&released, 0..released.len());
    // The schema and the effect model are the last section of a file.
    let model = Model::from_bytes(&read_released_file("causal"), &context).unwrap();
    let file = model.to_bytes(&context).unwrap();
    corrupt_each_byte(&file, file.len() - 250..file.len());
}

#[test]
fn policy_trees_and_local_linear_forests_round_trip_and_survive_corruption() {
    let x = Array2::from_shape_fn((12, 2), |(row, column)| (row * (1 + 4 * column) % 7) as f64);
    let table = Table::from(x.view()).with_categories(1, 7).unwrap();
    let (data, context) = (Dataset::new(table.clone()).unwrap(), ExecutionContext::default());
    let tree = PolicyTree::fit(&data, x.view(), &PolicyParams::default(), &context).unwrap();
    let outputs = vec![OutputGroup { name: "reward".into(), labels: vec!["a".into(), "b".into()] }];
    let policy = Model::new(Schema::numeric(2), outputs, Predictor::Policy(tree.into())).unwrap();
    let target = LocalLinearRegression::new(x.column(1), vec![0]);
    let params = ForestParams { n_estimators: 2, ..ForestParams::regression() };
    for model in [policy, Forest::fit(&data, &target, &params, &context).unwrap().into()] {
        let file = model.to_bytes(&context).unwrap();
        let loaded = Model::from_bytes(&file, &context).unwrap();
        let [expected, actual] = [model, loaded]
            .map(|model| model.predictor().predict((&table).into(), &context).unwrap());
        assert_eq!(actual, expected);
        corrupt_each_byte(&file, 0..file.len());
    }
}

proptest! {
    #![proptest_config(create_seeded_config(200))]

    #[test]
    fn a_loaded_forest_equals_the_saved_one(case in generate_cases(1..300, None)) {
        let context = ExecutionContext::default();
        let saved = Model::from(case.fit(&context));
        let loaded = Model::from_bytes(&saved.to_bytes(&context)?, &context)?;
        prop_assert!(loaded.predictor().get_forest() == saved.predictor().get_forest());
    }
}
