//! A complete model: the schema that encodes raw columns, and the predictor that follows it.

use std::sync::Arc;

use ndarray::Array2;

use crate::data::Table;
use crate::ensemble::{EffectModel, StackedEnsemble};
use crate::policy::PolicyTree;
use crate::predict::{Estimates, Forest, Query, TreeModel};
use crate::schema::{Frame, Schema};
use crate::util::{Error, ExecutionContext, Result, ensure};

/// What predicts from encoded features. Clones share it.
#[derive(Clone, Debug)]
pub enum Predictor {
    /// A tree, or a forest of any kind.
    Forest(Arc<Forest>),
    /// An `AutoForestRegressor` or an `AutoForestClassifier`.
    Stacked(Arc<StackedEnsemble>),
    /// A `CausalForest` or an `InstrumentalForest`.
    Effects(Arc<EffectModel>),
    /// A `PolicyTree`, which predicts the mean reward of each action.
    Policy(Arc<PolicyTree>),
}

impl Predictor {
    /// Returns a row for each result of `query`, and a column for each output.
    pub fn predict(&self, query: Query, context: &ExecutionContext) -> Result<Array2<f64>> {
        match self {
            Self::Forest(forest) => forest.predict(query, context),
            Self::Stacked(ensemble) => ensemble.predict(query, context),
            Self::Effects(model) => model.predict(query, context),
            Self::Policy(tree) => {
                ensure!(query.is_plain(), "a policy tree has no out-of-bag or grid predictions");
                tree.predict(query.table())
            }
        }
    }

    /// The forest, if the predictor has a main one. That of an [`EffectModel`] is not refined.
    pub fn get_forest(&self) -> Option<&Arc<Forest>> {
        match self {
            Self::Forest(forest) => Some(forest),
            Self::Stacked(_) | Self::Policy(_) => None,
            Self::Effects(model) => Some(model.forest()),
        }
    }

    pub(crate) fn count_outputs(&self) -> usize {
        match self {
            Self::Forest(forest) => forest.output_count(),
            Self::Stacked(ensemble) => ensemble.intercept().len(),
            Self::Effects(model) => model.forest().output_count(),
            Self::Policy(tree) => tree.action_count(),
        }
    }
}

/// Adjacent columns of a prediction: the classes of one classifier output, the treatments for one
/// outcome, or all outputs of any other model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutputGroup {
    /// The name of the target or outcome.
    pub name: String,
    /// The class, treatment or output of each column.
    pub labels: Vec<String>,
}

impl OutputGroup {
    pub(crate) fn numbered(name: &str, count: usize) -> Self {
        Self { name: name.into(), labels: (0..count).map(|index| index.to_string()).collect() }
    }
}

/// A model that predicts from raw columns, as the Python estimator that saved it does.
#[derive(Clone, Debug)]
pub struct Model {
    schema: Schema,
    outputs: Vec<OutputGroup>,
    predictor: Predictor,
}

impl<F: Into<Arc<Forest>>> From<F> for Model {
    /// A model of unnamed numeric columns, whose outputs are labelled by their indices.
    fn from(forest: F) -> Self {
        let forest = forest.into();
        Self {
            schema: Schema::numeric(forest.ensemble().feature_count()),
            outputs: vec![OutputGroup::numbered("y", forest.output_count())],
            predictor: Predictor::Forest(forest),
        }
    }
}

impl Model {
    /// Fails unless `schema` and `outputs` describe the predictor's features and outputs.
    pub fn new(schema: Schema, outputs: Vec<OutputGroup>, predictor: Predictor) -> Result<Self> {
        let (feature_count, output_count) = (schema.feature_count(), predictor.count_outputs());
        let model_feature_count = match &predictor {
            Predictor::Policy(tree) => tree.feature_count(),
            _ => {
                predictor.get_forest().map_or(feature_count, |each| each.ensemble().feature_count())
            }
        };
        ensure!(
            model_feature_count == feature_count,
            "the schema has {feature_count} columns, but the model has {model_feature_count}"
        );
        ensure!(
            outputs.iter().map(|group| group.labels.len()).sum::<usize>() == output_count
                && outputs.iter().all(|group| !group.labels.is_empty()),
            "the model needs a label for each of its {output_count} outputs"
        );
        Ok(Self { schema, outputs, predictor })
    }

    /// The names and encodings of the features.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The labels of the columns of a prediction.
    pub fn outputs(&self) -> &[OutputGroup] {
        &self.outputs
    }

    /// What predicts from the features that [`Schema::encode`] returns.
    pub fn predictor(&self) -> &Predictor {
        &self.predictor
    }

    /// Returns values, class probabilities, medians or effects: a row for each row of `frame`, and
    /// a column for each label in [`Self::outputs`].
    pub fn predict(&self, frame: &Frame, context: &ExecutionContext) -> Result<Array2<f64>> {
        let features = self.schema.encode(frame)?;
        self.predictor.predict((&Table::from(features.view())).into(), context)
    }

    /// Like [`Self::predict`], with standard errors. It needs a fit with `group_size` of 2 or more.
    pub fn predict_with_std_errors(
        &self,
        frame: &Frame,
        context: &ExecutionContext,
    ) -> Result<Estimates> {
        let features = self.schema.encode(frame)?;
        let table = Table::from(features.view());
        match &self.predictor {
            Predictor::Forest(forest) => forest.predict_with_std_errors(&table, context),
            Predictor::Effects(model) => model.predict_with_std_errors((&table).into(), context),
            Predictor::Stacked(_) | Predictor::Policy(_) => {
                Err(Error::Invalid("this kind of model has no standard errors".into()))
            }
        }
    }
}
