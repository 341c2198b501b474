//! The stored form of a [`Sampler`]. Fields mean the same as their run-time counterparts.

use serde::{Deserialize, Serialize};

use super::validation::{are_valid_weights, check_field, create_field_error};
use crate::data::{ClassLabels, MAX_CLASSES, MAX_ROWS};
use crate::params::{HonestPruning, Honesty, MAX_TREES};
use crate::sampling::{Sampler, Thinning, ThinningParams};
use crate::util::Result;

#[derive(Serialize, Deserialize)]
pub(super) struct StoredSampler {
    row_count: usize,
    unit_count: usize,
    row_units: Option<Vec<u32>>,
    weights: Option<Vec<f64>>,
    balanced_classes: Option<StoredClassLabels>,
    draw_count: usize,
    bootstrap: bool,
    group_size: usize,
    honesty: Option<StoredHonesty>,
    /// Boosted trees have a fold count, and forests have none.
    fold_count: Option<usize>,
    seed: u64,
    first_tree: usize,
}

#[derive(Serialize, Deserialize)]
struct StoredClassLabels {
    columns: Vec<Vec<u32>>,
    class_offsets: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
struct StoredHonesty {
    fraction: f64,
    prune: StoredPruning,
}

#[derive(Serialize, Deserialize)]
enum StoredPruning {
    Empty,
    Degenerate,
    Never,
}

/// The stored form of [`ThinningParams`], which format 2 added.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredThinning {
    rate: f64,
    weight_scale: f64,
    uses_unit_totals: bool,
}

impl StoredSampler {
    pub fn new(sampler: &Sampler) -> Self {
        let Sampler {
            row_count,
            unit_count,
            draw_count,
            bootstrap,
            group_size,
            fold_count,
            seed,
            first_tree,
            ..
        } = *sampler;
        Self {
            row_count,
            unit_count,
            row_units: sampler.row_units.clone(),
            weights: sampler.weights.clone(),
            balanced_classes: sampler.balanced_classes.as_ref().map(StoredClassLabels::new),
            draw_count,
            bootstrap,
            group_size,
            honesty: sampler.honesty.map(StoredHonesty::new),
            fold_count,
            seed,
            first_tree,
        }
    }

    pub fn restore(self, thinning: Option<StoredThinning>) -> Result<Sampler> {
        let Self {
            row_count,
            unit_count,
            draw_count,
            bootstrap,
            group_size,
            fold_count,
            seed,
            first_tree,
            ..
        } = self;
        check_field("sampler.row_count", (1..=MAX_ROWS).contains(&row_count))?;
        check_field("sampler.unit_count", (1..=row_count).contains(&unit_count))?;
        let are_valid_units = |units: &Vec<u32>| {
            units.len() == row_count && units.iter().all(|&unit| unit as usize <= unit_count)
        };
        check_field(
            "sampler.row_units",
            self.row_units.as_ref().map_or(unit_count == row_count, are_valid_units),
        )?;
        check_field(
            "sampler.weights",
            self.weights.as_ref().is_none_or(|weights| are_valid_weights(weights, row_count)),
        )?;
        check_field(
            "sampler.fold_count",
            fold_count.is_none_or(|count| (1..=unit_count).contains(&count)),
        )?;
        // The tree count is rounded up to whole groups, so indices can exceed `MAX_TREES`.
        check_field("sampler.first_tree", first_tree <= 2 * MAX_TREES)?;
        let balanced_classes = self.balanced_classes.map(|classes| classes.restore(row_count));
        let mut sampler = Sampler {
            row_count,
            unit_count,
            row_units: self.row_units,
            weights: self.weights,
            balanced_classes: balanced_classes.transpose()?,
            draw_count,
            bootstrap,
            group_size,
            honesty: self.honesty.map(StoredHonesty::restore).transpose()?,
            fold_count,
            seed,
            first_tree,
            thinning: None,
        };
        check_field(
            "sampler.group_size",
            (1..=MAX_TREES).contains(&group_size) && sampler.population_size() > 0,
        )?;
        check_field("sampler.draw_count", (1..=sampler.max_draw_count()).contains(&draw_count))?;
        sampler.thinning = thinning.map(|thinning| thinning.restore(&sampler)).transpose()?;
        Ok(sampler)
    }
}

impl StoredClassLabels {
    fn new(labels: &ClassLabels) -> Self {
        Self { columns: labels.columns.clone(), class_offsets: labels.class_offsets.clone() }
    }

    fn restore(self, row_count: usize) -> Result<ClassLabels> {
        let Self { columns, class_offsets } = self;
        check_field(
            "sampler.balanced_classes.class_offsets",
            class_offsets.len() == columns.len() + 1
                && class_offsets.is_sorted()
                && class_offsets[columns.len()] <= MAX_CLASSES,
        )?;
        let is_valid_column = |(classes, bounds): (&Vec<u32>, &[usize])| {
            classes.len() == row_count
                && classes.iter().all(|&class| (bounds[0]..bounds[1]).contains(&(class as usize)))
        };
        check_field(
            "sampler.balanced_classes.columns",
            columns.iter().zip(class_offsets.windows(2)).all(is_valid_column),
        )?;
        Ok(ClassLabels { columns, class_offsets })
    }
}

impl StoredHonesty {
    fn new(honesty: Honesty) -> Self {
        let prune = match honesty.prune {
            HonestPruning::Empty => StoredPruning::Empty,
            HonestPruning::Degenerate => StoredPruning::Degenerate,
            HonestPruning::Never => StoredPruning::Never,
        };
        Self { fraction: honesty.fraction, prune }
    }

    fn restore(self) -> Result<Honesty> {
        let prune = match self.prune {
            StoredPruning::Empty => HonestPruning::Empty,
            StoredPruning::Degenerate => HonestPruning::Degenerate,
            StoredPruning::Never => HonestPruning::Never,
        };
        let honesty = Honesty { fraction: self.fraction, prune };
        check_field("sampler.honesty.fraction", honesty.is_valid())?;
        Ok(honesty)
    }
}

impl StoredThinning {
    pub fn new(thinning: &Thinning) -> Self {
        let ThinningParams { rate, weight_scale, uses_unit_totals } = thinning.params;
        Self { rate, weight_scale, uses_unit_totals }
    }

    /// Recomputes the inclusion probabilities from the weights of `sampler`.
    fn restore(self, sampler: &Sampler) -> Result<Thinning> {
        let Self { rate, weight_scale, uses_unit_totals } = self;
        check_field("thinning.rate", rate > 0.0)?;
        check_field("thinning.weight_scale", weight_scale > 0.0 && weight_scale <= 1.0)?;
        // Only a sampler that has weights and is not honest can be thinned.
        let weights = (sampler.compute_sampling_weights(uses_unit_totals))
            .filter(|_| sampler.honesty.is_none())
            .ok_or_else(|| create_field_error("thinning"))?;
        Ok(Thinning::new(ThinningParams { rate, weight_scale, uses_unit_totals }, &weights))
    }
}
