//! Drawing each tree's sample from the seed.

use rustc_hash::FxHashMap;

use super::oob_mask::OobMask;
use super::sample::{ESTIMATION_FLAG, HalfSamples, Sample};
use super::thinning::Thinning;
use crate::data::{ClassLabels, Dataset, MAX_ROWS};
use crate::params::{ForestParams, HonestPruning, Honesty, SampleSize};
use crate::util::{Result, Rng, SeedStream, ensure, to_uniform};

/// Everything that is needed to draw the sample of any tree of a model.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sampler {
    pub row_count: usize,
    pub unit_count: usize,
    /// The unit of each row. A row of zero weight has none, which is written as `unit_count`.
    /// `None` means that row `i` is unit `i`.
    pub row_units: Option<Vec<u32>>,
    /// The sample weight of each row.
    pub weights: Option<Vec<f64>>,
    /// If set, these classes are reweighted to equal total weight in each sample.
    pub balanced_classes: Option<ClassLabels>,
    /// The number of units that each tree draws.
    pub draw_count: usize,
    pub bootstrap: bool,
    pub group_size: usize,
    pub honesty: Option<Honesty>,
    /// If set, the sample of tree `i` is every unit outside fold `i % fold_count`. With one
    /// fold, it is every unit.
    pub fold_count: Option<usize>,
    pub seed: u64,
    /// The offset that is added to a tree's index before its seed is derived.
    pub first_tree: usize,
    pub thinning: Option<Thinning>,
}

impl Default for Sampler {
    /// A placeholder of one row, for a model whose training rows are unknown.
    fn default() -> Self {
        Self {
            row_count: 1,
            unit_count: 1,
            row_units: None,
            weights: None,
            balanced_classes: None,
            draw_count: 1,
            bootstrap: false,
            group_size: 1,
            honesty: None,
            fold_count: None,
            seed: 0,
            first_tree: 0,
            thinning: None,
        }
    }
}

impl Sampler {
    /// Creates a sampler that draws every unit of `data` once.
    fn for_all_units(data: &Dataset, seed: u64) -> Self {
        let (unit_count, row_units) = assign_units(data);
        Self {
            row_count: data.table.row_count(),
            unit_count,
            row_units,
            weights: data.weights.clone(),
            draw_count: unit_count,
            seed,
            ..Self::default()
        }
    }

    /// Creates the sampler of a forest.
    pub fn for_forest(
        data: &Dataset,
        params: &ForestParams,
        balanced_classes: Option<&ClassLabels>,
    ) -> Result<Self> {
        let ForestParams { bootstrap, group_size, honesty, seed, first_tree, .. } = *params;
        let base = Self::for_all_units(data, seed);
        let (unit_count, unit_name) = (base.unit_count, get_unit_name(data));
        let draw_count = match params.max_samples {
            SampleSize::Fraction(fraction) => {
                ensure!(fraction > 0.0, "max_samples must be positive, not {fraction}");
                ((fraction * unit_count as f64) as usize).max(1)
            }
            SampleSize::Count(count) => count,
        };
        ensure!(
            (1..=MAX_ROWS).contains(&draw_count),
            "max_samples must draw 1 to {MAX_ROWS} {unit_name}, not {draw_count}"
        );
        ensure!(
            bootstrap || draw_count <= unit_count,
            "max_samples requests {draw_count} of {unit_count} {unit_name} without replacement"
        );
        ensure!(
            group_size == 1 || (unit_count > 1 && (bootstrap || draw_count <= unit_count / 2)),
            "with group_size={group_size}, each tree samples from half of the {unit_count} \
             {unit_name}, but max_samples requests {draw_count}; lower it to 0.5, or set \
             group_size=1"
        );
        let balanced_classes = balanced_classes.cloned();
        Ok(Self {
            balanced_classes,
            draw_count,
            bootstrap,
            group_size,
            honesty,
            first_tree,
            ..base
        })
    }

    /// Creates a sampler whose trees each exclude one cross-validation fold.
    pub fn for_folds(data: &Dataset, fold_count: usize, seed: u64) -> Result<Self> {
        let base = Self::for_all_units(data, seed);
        ensure!(
            fold_count <= base.unit_count,
            "boosting with {fold_count} folds needs at least {fold_count} {}, but there are {}",
            get_unit_name(data),
            base.unit_count
        );
        Ok(Self { fold_count: Some(fold_count), ..base })
    }

    /// Makes a row's weight affect its probability of being in a sample, unless trees are honest.
    ///
    /// If the units are groups of duplicate rows and duplicates are frequent, as after
    /// oversampling, a group's size acts as a weight. A few accidental duplicates are ignored,
    /// because thinning reduces the sample size.
    pub fn enable_weighted_sampling(&mut self, data: &Dataset) {
        const MIN_DUPLICATE_FRACTION: f64 = 0.1;
        let row_count = (0..self.row_count).filter(|&row| data.weight(row) > 0.0).count();
        let duplicate_fraction = 1.0 - self.unit_count as f64 / row_count as f64;
        let uses_unit_totals =
            data.clusters_are_duplicates && duplicate_fraction >= MIN_DUPLICATE_FRACTION;
        if self.honesty.is_none()
            && let Some(weights) = self.compute_sampling_weights(uses_unit_totals)
            && let Some((thinning, draw_count)) = Thinning::plan(
                &weights,
                uses_unit_totals,
                self.draw_count,
                self.unit_count,
                self.bootstrap,
            )
        {
            self.thinning = Some(thinning);
            self.draw_count = draw_count.min(self.max_draw_count());
        }
    }

    /// Returns each row's weight relative to the mean, after any class balancing. With
    /// `uses_unit_totals`, each row gets the total of its unit. Returns `None` if the sampler has
    /// nothing that could make these weights differ.
    pub fn compute_sampling_weights(&self, uses_unit_totals: bool) -> Option<Vec<f64>> {
        let row_units = self.row_units.as_ref().filter(|_| uses_unit_totals);
        if self.weights.is_none() && self.balanced_classes.is_none() && row_units.is_none() {
            return None;
        }
        let mut weights = self.weights.clone().unwrap_or_else(|| vec![1.0; self.row_count]);
        self.balanced_classes.iter().for_each(|classes| classes.balance_weights(&mut weights));
        let positive_count = weights.iter().filter(|&&weight| weight > 0.0).count();
        let mean = weights.iter().sum::<f64>() / positive_count as f64;
        weights.iter_mut().for_each(|weight| *weight /= mean);
        let Some(row_units) = row_units else { return Some(weights) };
        let mut totals = vec![0.0; self.unit_count + 1];
        row_units.iter().zip(weights).for_each(|(&unit, weight)| totals[unit as usize] += weight);
        Some(row_units.iter().map(|&unit| totals[unit as usize]).collect())
    }

    /// The number of units that one tree samples from.
    pub fn population_size(&self) -> usize {
        if self.group_size > 1 { self.unit_count / 2 } else { self.unit_count }
    }

    /// The largest valid `draw_count`.
    pub fn max_draw_count(&self) -> usize {
        if self.bootstrap { MAX_ROWS } else { self.population_size() }
    }

    /// Whether a tree's sample can exclude some rows.
    pub fn has_oob_rows(&self) -> bool {
        self.bootstrap || self.draw_count < self.unit_count || self.fold_count > Some(1)
    }

    /// The unit that `row` belongs to.
    pub fn unit_of(&self, row: u32) -> usize {
        self.row_units.as_ref().map_or(row, |units| units[row as usize]) as usize
    }

    /// The sample weight of `row`.
    pub fn weight(&self, row: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights[row])
    }

    /// Whether honest trees keep the leaves that have no estimation rows.
    pub fn keeps_empty_leaves(&self) -> bool {
        self.honesty.is_some_and(|honesty| honesty.prune == HonestPruning::Never)
    }

    /// Returns the sample of a tree.
    pub fn draw_sample(&self, tree_index: usize) -> Sample {
        let mut sample = Sample::default();
        self.draw_sample_into(tree_index, &mut sample);
        sample
    }

    /// Overwrites `sample` with the sample of a tree, reusing its allocation.
    pub fn draw_sample_into(&self, tree_index: usize, sample: &mut Sample) {
        let Sample { flagged_counts: counts, weights, is_honest, halves } = sample;
        *is_honest = self.honesty.is_some();
        *counts = self.draw_flagged_counts(tree_index, *is_honest, halves);
        let thinning_factors = self.thin_rows(tree_index, counts);
        weights.clear();
        weights.extend(
            counts.iter().map(|&count| f64::from((count & !ESTIMATION_FLAG).cast_signed())),
        );
        if let Some(row_weights) = &self.weights {
            weights.iter_mut().zip(row_weights).for_each(|(weight, factor)| *weight *= factor);
        }
        if let Some(factors) = thinning_factors {
            weights.iter_mut().zip(factors).for_each(|(weight, factor)| *weight *= factor);
        }
        if let Some(classes) = &self.balanced_classes {
            classes.balance_weights(weights);
        }
    }

    /// Returns the number of times that a tree drew each row.
    pub fn compute_draw_counts(&self, tree_index: usize, halves: &mut HalfSamples) -> Vec<u32> {
        let mut counts = self.draw_flagged_counts(tree_index, false, halves);
        self.thin_rows(tree_index, &mut counts);
        counts
    }

    /// Returns the rows whose unit has no row in a tree's sample.
    pub fn find_oob_rows(&self, tree_index: usize, halves: &mut HalfSamples) -> OobMask {
        let mut counts = self.compute_draw_counts(tree_index, halves);
        // Thinning can drop some rows of a drawn cluster, and those rows are not out of bag.
        if let (Some(_), Some(row_units)) = (&self.thinning, &self.row_units) {
            let mut unit_counts = vec![0; self.unit_count + 1];
            for (&unit, count) in row_units.iter().zip(counts) {
                unit_counts[unit as usize] |= count;
            }
            counts = row_units.iter().map(|&unit| unit_counts[unit as usize]).collect();
        }
        OobMask::from_draw_counts(&counts)
    }

    /// Applies any [`Thinning`], and returns its factor on each row's weight. The rows of a cluster
    /// use the same variate, so a cluster whose rows have equal weights is kept or dropped whole.
    fn thin_rows(
        &self,
        tree_index: usize,
        counts: &mut [u32],
    ) -> Option<impl Iterator<Item = f64> + use<'_>> {
        let seed = SeedStream::Thinning.derive_seed(self.seed, self.first_tree + tree_index);
        let get_uniform = move |row: usize| {
            to_uniform(Rng::new(seed.wrapping_add(self.unit_of(row as u32) as u64)).next_u64())
        };
        Some(self.thinning.as_ref()?.drop_rows(counts, get_uniform))
    }

    /// Returns each row's draw count before thinning, with any [`ESTIMATION_FLAG`] if `needs_flags`.
    fn draw_flagged_counts(
        &self,
        tree_index: usize,
        needs_flags: bool,
        halves: &mut HalfSamples,
    ) -> Vec<u32> {
        let tree_index = self.first_tree + tree_index;
        // The last entry stays 0. It is the count of the rows that belong to no unit.
        let mut counts = vec![0; self.unit_count + 1];
        let mut rng = Rng::new(SeedStream::Sample.derive_seed(self.seed, tree_index));
        let is_single_stage = self.group_size == 1 && self.honesty.is_none();
        if let Some(fold_count @ 2..) = self.fold_count {
            // Every tree uses the same permutation, which assigns units to folds round-robin.
            let mut units: Vec<_> = (0..self.unit_count).collect();
            let mut rng = Rng::new(SeedStream::Group.derive_seed(self.seed, 0));
            for position in 0..self.unit_count {
                counts[rng.shuffle_step(&mut units, position)] =
                    u32::from(position % fold_count != tree_index % fold_count);
            }
        } else if is_single_stage && self.bootstrap {
            (0..self.draw_count).for_each(|_| counts[rng.draw_index(self.unit_count)] += 1);
        } else if is_single_stage && self.draw_count == self.unit_count {
            counts[..self.unit_count].fill(1);
        } else {
            let mut units = self.list_population(tree_index, halves);
            self.draw_in_stages(&mut units, needs_flags, &mut rng, &mut counts);
        }
        if let Some(row_units) = &self.row_units {
            return row_units.iter().map(|&unit| counts[unit as usize]).collect();
        }
        counts.pop();
        counts
    }

    /// Returns the units that a tree samples from: its group's half-sample, or else all of them.
    fn list_population(&self, tree_index: usize, halves: &mut HalfSamples) -> Vec<u32> {
        if self.group_size == 1 {
            return (0..self.unit_count as u32).collect();
        }
        // Groups `2k` and `2k + 1` get disjoint halves, which the variance of a mean relies on.
        let (group, half_size) = (tree_index / self.group_size, self.unit_count / 2);
        let HalfSamples { pair_index, units } = halves;
        if pair_index.replace(group / 2) != Some(group / 2) {
            *units = (0..self.unit_count as u32).collect();
            let mut rng = Rng::new(SeedStream::Group.derive_seed(self.seed, group / 2));
            rng.partial_shuffle(units, half_size);
            rng.partial_shuffle(&mut units[half_size..], half_size);
        }
        units[group % 2 * half_size..][..half_size].to_vec()
    }

    /// Draws the tree's sample from `units`, and then the estimation units if `needs_flags`.
    fn draw_in_stages(
        &self,
        population: &mut [u32],
        needs_flags: bool,
        rng: &mut Rng,
        counts: &mut [u32],
    ) {
        let (mut units, mut distinct_units);
        units = population;
        if self.bootstrap {
            for _ in 0..self.draw_count {
                counts[units[rng.draw_index(units.len())] as usize] += 1;
            }
            distinct_units = units.to_vec();
            distinct_units.retain(|&unit| counts[unit as usize] > 0);
            units = &mut distinct_units;
        } else {
            units = rng.partial_shuffle(units, self.draw_count);
            units.iter().for_each(|&unit| counts[unit as usize] = 1);
        }
        if let (Some(Honesty { fraction, .. }), true) = (self.honesty, needs_flags) {
            let estimation_count =
                (((1.0 - fraction) * units.len() as f64).round() as usize).max(1);
            for &unit in &*rng.partial_shuffle(units, estimation_count) {
                counts[unit as usize] |= ESTIMATION_FLAG;
            }
        }
    }
}

/// What error messages call the units of `data`.
fn get_unit_name(data: &Dataset) -> &'static str {
    if data.clusters.is_some() { "clusters" } else { "rows" }
}

/// Returns the number of units and [`Sampler::row_units`]. Units are numbered in order of first
/// appearance, so that samples depend on neither the cluster labels nor the rows of zero weight.
fn assign_units(data: &Dataset) -> (usize, Option<Vec<u32>>) {
    let rows = 0..data.table.row_count();
    if data.clusters.is_none() && rows.clone().all(|row| data.weight(row) > 0.0) {
        return (rows.len(), None);
    }
    let mut unit_by_cluster = FxHashMap::default();
    let mut assign_unit = |row: usize| {
        let cluster = data.clusters.as_ref().map_or(row as u32, |clusters| clusters[row]);
        let next_unit = unit_by_cluster.len() as u32;
        *unit_by_cluster.entry(cluster).or_insert(next_unit)
    };
    let units: Vec<_> =
        rows.map(|row| (data.weight(row) > 0.0).then(|| assign_unit(row))).collect();
    let unit_count = unit_by_cluster.len();
    (unit_count, Some(units.into_iter().map(|unit| unit.unwrap_or(unit_count as u32)).collect()))
}
