//! The stored form of a [`Model`], which refers to its trees by index into a [`TreeTable`].

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::stored_policy::StoredPolicyTree;
use super::stored_schema::StoredSchema;
use crate::ensemble::{
    BaseLearner, CalendarFeature, CalendarPart, EffectModel, EffectRefinement, Interaction,
    LinearSplineModel, Link, Member, OverlapModel, SplineBasis, StackedEnsemble,
};
use crate::pipeline::{Model, OutputGroup, Predictor};
use crate::predict::Forest;
use crate::util::{Error, Result};

/// A file's forests and boosted trees. Each is stored once, however many models share it.
pub(super) struct TreeTable(pub Vec<BaseLearner>);

impl TreeTable {
    fn add(&mut self, learner: &BaseLearner) -> usize {
        self.0.iter().position(|other| other.is_same_as(learner)).unwrap_or_else(|| {
            self.0.push(learner.clone());
            self.0.len() - 1
        })
    }

    fn add_forest(&mut self, forest: &Arc<Forest>) -> usize {
        self.add(&BaseLearner::Forest(forest.clone()))
    }

    pub fn get(&self, index: usize) -> Result<BaseLearner> {
        self.0
            .get(index)
            .cloned()
            .ok_or_else(|| Error::Invalid(format!("no trees have index {index}")))
    }

    pub fn get_forest(&self, index: usize) -> Result<Arc<Forest>> {
        match self.get(index)? {
            BaseLearner::Forest(forest) => Ok(forest),
            _ => Err(Error::Invalid(format!("the trees at index {index} are not a forest"))),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredModel {
    schema: StoredSchema,
    /// The name and labels of each output group.
    outputs: Vec<(String, Vec<String>)>,
    predictor: StoredPredictor,
}

#[derive(Serialize, Deserialize)]
enum StoredPredictor {
    Forest(usize),
    Stacked(StoredEnsemble),
    Effects {
        forest: usize,
        refinements: Vec<StoredRefinement>,
        overlap_models: Vec<StoredOverlapModel>,
        max_effects: Option<Vec<f64>>,
    },
    Policy(StoredPolicyTree),
}

#[derive(Serialize, Deserialize)]
struct StoredEnsemble {
    /// The name, learner and weight of each member.
    members: Vec<(String, StoredLearner, f64)>,
    intercept: Vec<f64>,
    scale: Vec<f64>,
    link: StoredLink,
    /// The column, origin and part of each.
    calendar_features: Vec<(usize, i64, CalendarPart)>,
}

#[derive(Serialize, Deserialize)]
enum StoredLearner {
    Trees(usize),
    Linear {
        /// The column and knots of each basis.
        bases: Vec<(usize, [f64; 3])>,
        slopes: Vec<[f64; 2]>,
        /// The two bases and the slope of each interaction.
        interactions: Vec<([usize; 2], f64)>,
        intercept: f64,
    },
}

#[derive(Serialize, Deserialize)]
enum StoredLink {
    Identity,
    Clip(Vec<[f64; 2]>),
    Log,
    Softmax,
    GeometricMean { smoothing: f64 },
}

#[derive(Serialize, Deserialize)]
struct StoredRefinement {
    forest_weight: f64,
    bias: f64,
    stack: Option<StoredEnsemble>,
    pooled_effect: Option<f64>,
    disagreement_weight: f64,
}

#[derive(Serialize, Deserialize)]
struct StoredOverlapModel {
    forest: usize,
    has_arms: bool,
    covariance: Vec<f64>,
    is_unidentified: Vec<bool>,
    min_variance_ratio: f64,
}

impl StoredModel {
    pub fn new(model: &Model, trees: &mut TreeTable) -> Self {
        let predictor = match model.predictor() {
            Predictor::Forest(forest) => StoredPredictor::Forest(trees.add_forest(forest)),
            Predictor::Stacked(ensemble) => {
                StoredPredictor::Stacked(StoredEnsemble::new(ensemble, trees))
            }
            Predictor::Effects(effects) => StoredPredictor::Effects {
                forest: trees.add_forest(effects.forest()),
                refinements: effects
                    .refinements()
                    .iter()
                    .map(|each| StoredRefinement::new(each, trees))
                    .collect(),
                overlap_models: effects
                    .overlap_models()
                    .iter()
                    .map(|each| StoredOverlapModel::new(each, trees))
                    .collect(),
                max_effects: effects.max_effects().map(<[f64]>::to_vec),
            },
            Predictor::Policy(tree) => StoredPredictor::Policy(StoredPolicyTree::new(tree)),
        };
        let outputs =
            model.outputs().iter().map(|group| (group.name.clone(), group.labels.clone()));
        Self { schema: StoredSchema::new(model.schema()), outputs: outputs.collect(), predictor }
    }

    /// The constructors that this calls validate each field.
    pub fn restore(self, trees: &TreeTable) -> Result<Model> {
        let predictor = match self.predictor {
            StoredPredictor::Forest(index) => Predictor::Forest(trees.get_forest(index)?),
            StoredPredictor::Stacked(ensemble) => {
                Predictor::Stacked(ensemble.restore(trees)?.into())
            }
            StoredPredictor::Effects { forest, refinements, overlap_models, max_effects } => {
                let effects = EffectModel::new(
                    trees.get_forest(forest)?,
                    refinements
                        .into_iter()
                        .map(|each| each.restore(trees))
                        .collect::<Result<_>>()?,
                    overlap_models
                        .into_iter()
                        .map(|each| each.restore(trees))
                        .collect::<Result<_>>()?,
                    max_effects,
                );
                Predictor::Effects(effects?.into())
            }
            StoredPredictor::Policy(tree) => Predictor::Policy(tree.restore()?.into()),
        };
        let outputs = self.outputs.into_iter().map(|(name, labels)| OutputGroup { name, labels });
        Model::new(self.schema.restore()?, outputs.collect(), predictor)
    }
}

impl StoredEnsemble {
    fn new(ensemble: &StackedEnsemble, trees: &mut TreeTable) -> Self {
        let store_member = |member: &Member| {
            (member.name.clone(), StoredLearner::new(&member.learner, trees), member.weight)
        };
        Self {
            members: ensemble.members().iter().map(store_member).collect(),
            intercept: ensemble.intercept().to_vec(),
            scale: ensemble.scale().to_vec(),
            link: match ensemble.link() {
                Link::Identity => StoredLink::Identity,
                Link::Clip(bounds) => StoredLink::Clip(bounds.clone()),
                Link::Log => StoredLink::Log,
                Link::Softmax => StoredLink::Softmax,
                &Link::GeometricMean { smoothing } => StoredLink::GeometricMean { smoothing },
            },
            calendar_features: (ensemble.calendar_features().iter())
                .map(|feature| (feature.column, feature.origin, feature.part))
                .collect(),
        }
    }

    fn restore(self, trees: &TreeTable) -> Result<StackedEnsemble> {
        let members = self.members.into_iter().map(|(name, learner, weight)| {
            Ok(Member { name, learner: learner.restore(trees)?, weight })
        });
        let link = match self.link {
            StoredLink::Identity => Link::Identity,
            StoredLink::Clip(bounds) => Link::Clip(bounds),
            StoredLink::Log => Link::Log,
            StoredLink::Softmax => Link::Softmax,
            StoredLink::GeometricMean { smoothing } => Link::GeometricMean { smoothing },
        };
        let calendar_features = (self.calendar_features.into_iter())
            .map(|(column, origin, part)| CalendarFeature { column, origin, part });
        let ensemble = StackedEnsemble::new(
            members.collect::<Result<_>>()?,
            self.intercept,
            self.scale,
            link,
        )?;
        Ok(ensemble.with_calendar_features(calendar_features.collect()))
    }
}

impl StoredLearner {
    fn new(learner: &BaseLearner, trees: &mut TreeTable) -> Self {
        let BaseLearner::Linear(model) = learner else { return Self::Trees(trees.add(learner)) };
        Self::Linear {
            bases: model.bases.iter().map(|basis| (basis.column, basis.knots)).collect(),
            slopes: model.slopes.clone(),
            interactions: model.interactions.iter().map(|term| (term.bases, term.slope)).collect(),
            intercept: model.intercept,
        }
    }

    fn restore(self, trees: &TreeTable) -> Result<BaseLearner> {
        match self {
            Self::Trees(index) => trees.get(index),
            Self::Linear { bases, slopes, interactions, intercept } => {
                let bases = bases.into_iter().map(|(column, knots)| SplineBasis { column, knots });
                let terms =
                    interactions.into_iter().map(|(bases, slope)| Interaction { bases, slope });
                let model =
                    LinearSplineModel::new(bases.collect(), slopes, terms.collect(), intercept)?;
                Ok(BaseLearner::Linear(model.into()))
            }
        }
    }
}

impl StoredRefinement {
    fn new(refinement: &EffectRefinement, trees: &mut TreeTable) -> Self {
        let EffectRefinement { forest_weight, bias, pooled_effect, disagreement_weight, .. } =
            *refinement;
        let stack = refinement.stack.as_ref().map(|stack| StoredEnsemble::new(stack, trees));
        Self { forest_weight, bias, stack, pooled_effect, disagreement_weight }
    }

    fn restore(self, trees: &TreeTable) -> Result<EffectRefinement> {
        let Self { forest_weight, bias, stack, pooled_effect, disagreement_weight } = self;
        let stack = stack.map(|stack| stack.restore(trees)).transpose()?;
        Ok(EffectRefinement { forest_weight, bias, stack, pooled_effect, disagreement_weight })
    }
}

impl StoredOverlapModel {
    fn new(model: &OverlapModel, trees: &mut TreeTable) -> Self {
        let OverlapModel { forest, has_arms, covariance, is_unidentified, min_variance_ratio } =
            model.clone();
        Self {
            forest: trees.add_forest(&forest),
            has_arms,
            covariance,
            is_unidentified,
            min_variance_ratio,
        }
    }

    fn restore(self, trees: &TreeTable) -> Result<OverlapModel> {
        let Self { forest, has_arms, covariance, is_unidentified, min_variance_ratio } = self;
        let forest = trees.get_forest(forest)?;
        Ok(OverlapModel { forest, has_arms, covariance, is_unidentified, min_variance_ratio })
    }
}
