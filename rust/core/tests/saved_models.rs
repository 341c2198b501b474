//! Models that Python saved give Python's predictions in Rust, from raw named columns.

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use ndarray::{Array2, ArrayD};
use ndarray_npy::NpzReader;
use weald::{ExecutionContext, Frame, Model};

const SECONDS_PER_DAY: u64 = 86_400;
/// The days from 1970-01-01 to 2020-01-01.
const FIRST_DAY: u64 = 18_262;

fn get_directory() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../tests/models/format1")
}

fn load_model(name: &str) -> Model {
    Model::load(get_directory().join(format!("{name}.weald")), &ExecutionContext::default())
        .unwrap()
}

/// The table of `tests/model_fixtures.py`, in another column order and with an extra column.
fn build_frame(cities: [Option<&'static str>; 4]) -> Frame<'static> {
    let rows = || 0..80_u64;
    let get_day =
        |row| UNIX_EPOCH + Duration::from_secs((FIRST_DAY + row * 29 % 31) * SECONDS_PER_DAY);
    Frame::default()
        .with_column("huge", rows().map(|row| (1 << 60) + row * 3 % 17))
        .with_column("day", rows().map(get_day))
        .with_column("size", rows().map(|row| ["small", "medium", "large"][row as usize % 3]))
        .with_column("unused", rows())
        .with_column("text", rows().map(|row| cities[row as usize % 4]))
        .with_column(
            "gaps",
            rows().map(|row| (row % 7 != 0).then_some((row * 11 % 13) as f64 / 4.0)),
        )
        .with_column("k", rows().map(|row| row * 37 % 80))
}

const TEXT_LABELS: [Option<&str>; 4] = [Some("north"), Some("süd"), None, Some("$x")];

fn assert_close(actual: &Array2<f64>, expected: &ArrayD<f64>, name: &str) {
    assert_eq!(actual.len(), expected.len(), "{name}");
    for (a, b) in actual.iter().zip(expected) {
        let is_close =
            a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= 1e-12 * (1.0 + b.abs());
        assert!(is_close, "{name}: {a} differs from {b}");
    }
}

#[test]
fn every_released_model_predicts_as_python_did_before_and_after_a_round_trip() {
    let context = ExecutionContext::default();
    let paths = std::fs::read_dir(get_directory()).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|e| e == "npz")).collect();
    assert!(paths.len() >= 17);
    for path in paths {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let mut outputs = NpzReader::new(File::open(&path).unwrap()).unwrap();
        let migrated = load_model(name);
        let reloaded = Model::from_bytes(&migrated.to_bytes(&context).unwrap(), &context).unwrap();
        let frame = match migrated.schema().names() {
            Some(_) => build_frame(TEXT_LABELS),
            None => Frame::default().with_column("", 0..80),
        };
        for model in [migrated, reloaded] {
            let predictions = model.predict(&frame, &context).unwrap();
            assert_close(&predictions, &outputs.by_name("predict").unwrap(), name);
            if outputs.names().unwrap().contains(&"std_error".into()) {
                let estimates = model.predict_with_std_errors(&frame, &context).unwrap();
                assert_close(&estimates.std_errors, &outputs.by_name("std_error").unwrap(), name);
            }
        }
    }
}

#[test]
fn outputs_have_their_class_and_treatment_labels() {
    assert_eq!(load_model("classifier").outputs()[0].labels, ["high", "low", "mid"]);
    assert_eq!(load_model("auto").outputs()[0].labels, ["False", "True"]);
    assert_eq!(load_model("causal").outputs()[0].labels, ["b"]);
}

#[test]
fn respelled_labels_match_and_unseen_labels_are_missing() {
    let model = load_model("regressor");
    let encode = |labels| model.schema().encode(&build_frame(labels)).unwrap().mapv(f64::to_bits);
    let respelled = [Some(" North."), Some("SU\u{308}D"), Some("unseen"), Some("$x")];
    assert_eq!(encode(respelled), encode(TEXT_LABELS));
}

#[test]
fn an_invalid_frame_is_an_error_that_names_the_column() {
    let (model, context) = (load_model("regressor"), ExecutionContext::default());
    let without_k = || {
        ["gaps", "text", "size", "day", "huge"]
            .into_iter()
            .fold(Frame::default(), |frame, name| frame.with_column(name, [f64::NAN]))
    };
    assert!(model.predict(&without_k().with_column("k", [1]), &context).is_ok());
    for (frame, expected) in [
        (without_k(), r#"lacks the column "k""#),
        (without_k().with_column("k", ["1"]), r#"column "k" has the wrong type"#),
        (without_k().with_column("k", [1, 2]), r#"column "gaps" has 1 rows"#),
        (without_k().with_column("day", [1]), r#"two columns "day""#),
    ] {
        let message = model.predict(&frame, &context).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
