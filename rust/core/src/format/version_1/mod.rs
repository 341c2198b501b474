//! The migration from format 1, which had no stored models.
//!
//! Its schemas, stacking weights and linear terms exist only as attributes of Python objects in
//! the estimator document, and are read from there. `weald._migration` converts the attributes that
//! only Python uses.

mod json;

use json::{Json, Record};

use super::stored_model::TreeTable;
use crate::ensemble::{
    BaseLearner, EffectModel, EffectRefinement, LinearSplineModel, Link, Member, OverlapModel,
    SplineBasis, StackedEnsemble,
};
use crate::pipeline::{Model, OutputGroup, Predictor};
use crate::predict::TreeModel;
use crate::schema::{Category, ColumnEncoding, ColumnKind, Schema};
use crate::util::{Error, Result, ensure};

const MAX_NESTING_DEPTH: usize = 200;

/// Returns the file's main model, and then one for each fitted estimator in the document, in the
/// order in which their records end. A file from Rust has one for each of its forests.
pub(super) fn read_models(
    document: &str,
    arrays: &[Vec<u8>],
    trees: &TreeTable,
) -> Result<Vec<Model>> {
    if !document.starts_with(r#"{"weald":"#) {
        return trees.0.iter().map(wrap_learner).collect();
    }
    let (reader, root) = (DocumentReader { arrays, trees }, Json::from_text(document)?);
    let main = root.parse_record()?.find("best_estimator_").unwrap_or(root);
    let mut models = vec![reader.read_model(&main.parse_record()?)?];
    reader.collect_models(root, 0, &mut models)?;
    Ok(models)
}

fn wrap_learner(learner: &BaseLearner) -> Result<Model> {
    let (feature_count, count) = match learner {
        BaseLearner::Forest(forest) => return Ok(Model::from(forest.clone())),
        BaseLearner::Boosted(trees) => (trees.ensemble().feature_count(), trees.output_count()),
        BaseLearner::Linear(_) => unreachable!("a tree table has no linear models"),
    };
    let member = Member { name: "boosted trees".into(), learner: learner.clone(), weight: 1.0 };
    let ensemble =
        StackedEnsemble::new(vec![member], vec![0.0; count], vec![1.0; count], Link::Identity)?;
    let outputs = vec![OutputGroup::numbered("y", count)];
    Model::new(Schema::numeric(feature_count), outputs, Predictor::Stacked(ensemble.into()))
}

struct DocumentReader<'a> {
    arrays: &'a [Vec<u8>],
    trees: &'a TreeTable,
}

impl DocumentReader<'_> {
    fn collect_models(&self, value: Json, depth: usize, models: &mut Vec<Model>) -> Result<()> {
        ensure!(depth < MAX_NESTING_DEPTH, "its estimators are nested too deeply");
        if !value.get_text().contains(r#"["_schema",{"#) {
            return Ok(());
        }
        let items =
            value.split_tag().map_or_else(|| value.parse(), |(_, content)| Ok(vec![content]))?;
        for item in items {
            self.collect_models(item, depth + 1, models)?;
        }
        if let Ok(record) = value.parse_record()
            && record.find("_schema").is_some()
        {
            models.push(self.read_model(&record)?);
        }
        Ok(())
    }

    fn read_model(&self, estimator: &Record) -> Result<Model> {
        let predictor = if let Some(ensemble) = estimator.find("_blend") {
            Predictor::Stacked(self.read_ensemble(ensemble)?.into())
        } else if estimator.find("_refinement").is_some() {
            Predictor::Effects(self.read_effect_model(estimator)?.into())
        } else {
            Predictor::Forest(self.trees.get_forest(read_index(estimator.get("_forest")?)?)?)
        };
        let outputs = self.read_outputs(estimator, predictor.count_outputs())?;
        Model::new(self.read_schema(estimator.get("_schema")?)?, outputs, predictor)
    }

    fn read_outputs(&self, estimator: &Record, count: usize) -> Result<Vec<OutputGroup>> {
        let mut groups = vec![];
        if let Some(classes) = estimator.find("classes_") {
            let is_single = estimator.get("n_outputs_")?.get_text() == "1";
            for labels in if is_single { vec![classes] } else { classes.list_items()? } {
                let name = format!("y{}", groups.len());
                groups.push(OutputGroup { name, labels: self.read_labels(labels)? });
            }
        } else if estimator.find("_refinement").is_some() {
            let [(_, treatments), (_, outcomes)] = estimator.get("_axes")?.list_pairs()?[..] else {
                return Err(Error::Invalid("effects need two axes".into()));
            };
            let (labels, names) = (self.read_labels(treatments)?, self.read_labels(outcomes)?);
            ensure!(labels.len() * names.len() == count, "the axes do not match the effects");
            groups
                .extend(names.into_iter().map(|name| OutputGroup { name, labels: labels.clone() }));
        } else {
            groups.push(OutputGroup::numbered("y", count));
        }
        Ok(groups)
    }

    /// Formats labels as Python's `str` does. Those of other dtypes, such as dates, are numbered.
    fn read_labels(&self, labels: Json) -> Result<Vec<String>> {
        if labels.get_tagged("array").is_none() {
            return labels.list_items()?.into_iter().map(|label| self.read_label(label)).collect();
        }
        let (dtype, bytes, count) = self.read_array(labels)?;
        ensure!(count > 0 && bytes.len() >= count, "an array of labels is empty");
        let format = |(index, item): (usize, &[u8])| {
            let mut padded = [if item[item.len() - 1] > 127 { 255 } else { 0 }; 16];
            padded.iter_mut().zip(item).for_each(|(to, &from)| *to = from);
            let integer = i128::from_le_bytes(padded);
            match (dtype.get(..2).unwrap_or(""), item.len()) {
                ("|b", _) => (if integer == 0 { "False" } else { "True" }).into(),
                ("|i" | "<i", _) => integer.to_string(),
                ("|u" | "<u", size @ ..=8) => (integer & ((1 << (8 * size)) - 1)).to_string(),
                ("<f", 4) => format!("{:?}", f32::from_bits(integer as u32)),
                ("<f", 8) => format!("{:?}", f64::from_bits(integer as u64)),
                ("<U", _) => {
                    let codes = item.as_chunks().0.iter().map(|&code| u32::from_le_bytes(code));
                    codes.filter(|&code| code != 0).filter_map(char::from_u32).collect()
                }
                _ => index.to_string(),
            }
        };
        Ok(bytes.chunks_exact(bytes.len() / count).enumerate().map(format).collect())
    }

    fn read_ensemble(&self, ensemble: Json) -> Result<StackedEnsemble> {
        let ensemble = ensemble.parse_record()?;
        let (members, weights) =
            (ensemble.get("members")?.list_items()?, self.read_floats(ensemble.get("weights")?)?);
        ensure!(members.len() == weights.len(), "each member of an ensemble needs a weight");
        let members = members.into_iter().zip(weights).map(|(member, weight)| {
            let member = member.parse_record()?;
            let learner = self.read_learner(member.get("model")?)?;
            Ok(Member { name: member.get("name")?.parse()?, learner, weight })
        });
        let link = if ensemble.get("has_classes")?.parse()? {
            Link::GeometricMean { smoothing: 0.02 }
        } else if let Some(bounds) = ensemble.find("bounds") {
            let bounds = self.read_floats(bounds)?;
            let (min, max) = bounds.split_at(bounds.len() / 2);
            Link::Clip(min.iter().zip(max).map(|(&min, &max)| [min, max]).collect())
        } else {
            Link::Identity
        };
        let [intercept, scale] =
            ["intercept", "unit"].map(|name| self.read_floats(ensemble.get(name)?));
        StackedEnsemble::new(members.collect::<Result<_>>()?, intercept?, scale?, link)
    }

    fn read_learner(&self, learner: Json) -> Result<BaseLearner> {
        let Ok(linear) = learner.parse_record() else {
            return self.trees.get(read_index(learner)?);
        };
        let terms = linear.get("terms")?.parse_record()?;
        let columns: Vec<usize> = terms.get("columns")?.parse()?;
        let knots = self.read_floats(terms.get("knots")?)?;
        let bases = columns
            .into_iter()
            .zip(knots.as_chunks().0)
            .map(|(column, &knots)| SplineBasis { column, knots });
        let coefficients = self.read_floats(linear.get("coefficients")?)?;
        let (slopes, &[intercept]) = coefficients.as_chunks() else {
            return Err(Error::Invalid("a linear model lacks its intercept".into()));
        };
        Ok(BaseLearner::Linear(
            LinearSplineModel::new(bases.collect(), slopes.to_vec(), vec![], intercept)?.into(),
        ))
    }

    fn read_effect_model(&self, estimator: &Record) -> Result<EffectModel> {
        let read_overlap_model = |model: Json| {
            let [forest, has_arms, covariance, is_unidentified] =
                model.parse_record()?.get_values()?;
            let (_, flags, _) = self.read_array(is_unidentified)?;
            Ok(OverlapModel {
                forest: self.trees.get_forest(read_index(forest)?)?,
                has_arms: has_arms.parse()?,
                covariance: self.read_floats(covariance)?,
                is_unidentified: flags.iter().map(|&flag| flag != 0).collect(),
                min_variance_ratio: 0.02,
            })
        };
        let overlap_models =
            estimator.get("_spreads")?.list_items()?.into_iter().map(read_overlap_model);
        let overlap_models: Vec<_> = overlap_models.collect::<Result<_>>()?;

        let refinement = estimator.get("_refinement")?.parse_record()?;
        let weights = self.read_floats(refinement.get("weights")?)?;
        let biases = self.read_floats(refinement.get("bias")?)?;
        let stacks = refinement.get("blends")?.list_items()?;
        let treatment_count = overlap_models.first().map_or(0, |model| model.is_unidentified.len());
        ensure!(
            biases.len() == weights.len() && weights.len().is_multiple_of(treatment_count),
            "each effect needs a weight and a bias"
        );
        // These arrays are by treatment and then outcome, which is the transpose of the outputs.
        let read_refinement = |output: usize| {
            let outcome_count = weights.len() / treatment_count;
            let index = output % treatment_count * outcome_count + output / treatment_count;
            Ok(EffectRefinement {
                forest_weight: weights[index],
                bias: biases[index],
                stack: stacks.get(index).map(|&stack| self.read_ensemble(stack)).transpose()?,
                pooled_effect: None,
                disagreement_weight: 0.0,
            })
        };
        let refinements = (0..weights.len()).map(read_refinement).collect::<Result<_>>()?;
        let forest = self.trees.get_forest(read_index(estimator.get("_forest")?)?)?;
        EffectModel::new(forest, refinements, overlap_models, None)
    }

    /// Returns an array's dtype, its bytes and the length of its first axis.
    fn read_array(&self, array: Json) -> Result<(String, &[u8], usize)> {
        let content = array.get_tagged("array").unwrap_or(array);
        let (index, dtype, shape): (usize, String, Vec<usize>) = content.parse()?;
        ensure!(index < self.arrays.len(), "an array is missing");
        Ok((dtype, &self.arrays[index], shape.first().copied().unwrap_or(1)))
    }

    fn read_floats(&self, array: Json) -> Result<Vec<f64>> {
        let (dtype, bytes, _) = self.read_array(array)?;
        ensure!(dtype == "<f8", "an array has the dtype {dtype}, not <f8");
        Ok(bytes.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes)).collect())
    }

    fn read_label(&self, label: Json) -> Result<String> {
        if let Some(array) = label.get_tagged("scalar") {
            return Ok(self.read_labels(array)?.concat());
        }
        Ok(match (label.parse_string(), label.get_text()) {
            (Some(text), _) => String::from_utf8_lossy(&text).into(),
            (None, "true") => "True".into(),
            (None, "false") => "False".into(),
            (None, text) => text.into(),
        })
    }

    fn read_schema(&self, schema: Json) -> Result<Schema> {
        let schema = schema.parse_record()?;
        let names = schema.find("names").map(Json::list_items).transpose()?;
        let encodings = (schema.get("encodings")?.list_pairs()?.into_iter())
            .map(|(column, encoding)| Ok((column.parse()?, self.read_encoding(encoding)?)));
        Schema::new(
            schema.get("n_features")?.parse()?,
            names
                .map(|names| names.into_iter().map(|name| self.read_label(name)).collect())
                .transpose()?,
            encodings.collect::<Result<_>>()?,
        )
    }

    fn read_encoding(&self, encoding: Json) -> Result<ColumnEncoding> {
        let encoding = encoding.parse_record()?;
        let kind = match encoding.get("kind")?.parse()? {
            "numbers" => ColumnKind::Numbers,
            "text" => ColumnKind::Text,
            "dates" => ColumnKind::Times,
            "dates with a time zone" => ColumnKind::ZonedTimes,
            "durations" => ColumnKind::Durations,
            other => return Err(Error::Invalid(format!("{other:?} is not a kind of column"))),
        };
        let Some(categories) = encoding.find("levels") else {
            return Ok(ColumnEncoding::continuous(kind, encoding.get("origin")?.parse_number()?));
        };
        let read_category = |category: Json| match category.parse_string() {
            Some(label) => Ok(Category::Text(label)),
            // An instance of a subclass of `str`. If it was pickled, Python replaces this label.
            None if kind == ColumnKind::Text => {
                Ok(Category::Text(self.read_label(category)?.into()))
            }
            None => (category.parse().map(Category::Bool))
                .or_else(|_| category.parse_number().map(Category::Integer))
                .or_else(|_| category.parse_number().map(Category::Float)),
        };
        let categories =
            categories.list_items()?.into_iter().map(read_category).collect::<Result<_>>()?;
        Ok(ColumnEncoding::categorical(kind, categories, encoding.get("is_ordered")?.parse()?))
    }
}

fn read_index(reference: Json) -> Result<usize> {
    reference.get_tagged("forest").unwrap_or(reference).parse()
}
