//! Loading and using a model file that was corrupted without its checksum showing it. The fuzzer
//! shares this file.

use ndarray::{Array1, Array2, array};
use weald::explain::{self, EvaluationSet, EvaluationTargets};
use weald::tasks::survival::{self, Curve};
use weald::tasks::{classification, moments, quantile};
use weald::{
    BaseLearner, Classification, ColumnKind, ExecutionContext, Forest, Frame, Model, ModelFile,
    Query, Regression, Table, TreeModel, Value,
};

const ROW_COUNT: usize = 30;
/// A file may claim any number of features, but only a caller with such a table could use them.
const MAX_FEATURE_COUNT: usize = 1000;

/// Recomputes the checksum, and returns whether the file loads. No call on it may panic.
pub fn load_and_use(bytes: &[u8]) -> bool {
    let mut bytes = bytes[..bytes.len().saturating_sub(4)].to_vec();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    let context = ExecutionContext::default().serial();
    let Ok(file) = ModelFile::from_bytes(&bytes, &context) else { return false };
    file.models.iter().for_each(|model| use_model(model, &context));
    for trees in &file.trees {
        match trees {
            BaseLearner::Forest(forest) => use_trees(&**forest, Some(forest), &context),
            BaseLearner::Boosted(boosted) => use_trees(&**boosted, None, &context),
            BaseLearner::Linear(_) => panic!("a file's trees include a linear model"),
        }
    }
    assert!(file.to_bytes(&context).is_ok());
    true
}

fn make_features(feature_count: usize) -> Array2<f64> {
    let values = [0.0, 1.0, 2.0, 0.3, -7.0, 1e9, f64::NAN];
    Array2::from_shape_fn((ROW_COUNT, feature_count), |(i, j)| values[(i + i * j) % 7])
}

fn use_model(model: &Model, context: &ExecutionContext) {
    let schema = model.schema();
    if schema.feature_count() > MAX_FEATURE_COUNT {
        return;
    }
    let frame = (0..schema.feature_count()).fold(Frame::default(), |frame, column| {
        let value = match schema.encodings().get(&column).map(weald::ColumnEncoding::kind) {
            Some(ColumnKind::Text) => " North".into(),
            Some(ColumnKind::Times | ColumnKind::ZonedTimes) => Value::Time(i64::MIN, 0.5),
            Some(ColumnKind::Durations) => Value::Duration(1, 0.5),
            _ => Value::Integer(i128::MIN),
        };
        frame
            .with_column(schema.names().map_or("", |names| &names[column]), [value, Value::Missing])
    });
    _ = (model.predict(&frame, context), model.predict_with_std_errors(&frame, context));
    let (x, points) = (make_features(schema.feature_count()), array![[0.0], [1.0]]);
    let table = Table::from(x.view());
    for query in Query::on_grid(&table, &[0], points.view()).into_iter().chain([(&table).into()]) {
        _ = model.predictor().predict(query, context);
    }
}

fn use_trees(model: &dyn TreeModel, forest: Option<&Forest>, context: &ExecutionContext) {
    let (feature_count, output_count) = (model.ensemble().feature_count(), model.output_count());
    if feature_count > MAX_FEATURE_COUNT {
        return;
    }
    let x = make_features(feature_count);
    let table = Table::from(x.view());
    _ = explain::find_decision_paths(model, &table, context);
    _ = explain::compute_shap_values(model, &table, context);
    _ = explain::compute_proximities(model, &table, &table, context);
    _ = explain::compute_node_table(model, 0);
    _ = explain::compute_impurity_importance(model);
    _ = model.ensemble().list_category_positions(0, 0);
    if let Some(forest) = forest {
        _ = forest.predict_with_std_errors(&table, context);
        _ = quantile::predict_intervals(forest, &table, 0.9, context);
        for curve in [Curve::CumulativeHazard, Curve::RestrictedMean, Curve::Incidence] {
            _ = survival::predict_curves(forest, &table, curve, &[0.0, 0.5], context);
            _ = survival::predict_curve_std_errors(forest, &table, curve, &[0.0, 0.5], context);
        }
        _ = moments::compute_heterogeneity_importance(forest, context);
        _ = classification::convert_to_hard_voting(forest, &[output_count]);
    }
    let outcomes = Array1::ones(ROW_COUNT);
    let labels = Array1::from_elem(ROW_COUNT, output_count as u32 - 1);
    let (regression, classification) =
        (Regression::new(outcomes.view()), Classification::new(labels.view()));
    let groups = vec![Some(0); feature_count];
    for targets in [EvaluationTargets::from(&regression), (&classification).into()] {
        let evaluation = EvaluationSet::new((&table).into(), targets, None).unwrap();
        _ = explain::compute_corrected_importance(model, &evaluation, &groups, context);
        _ = explain::compute_permutation_importance(model, &evaluation, &groups, 1, 0, context);
    }
}
