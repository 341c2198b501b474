//! The product-limit estimates of one weighted sample, and their influence functions.
//!
//! The sample is a sequence of *steps*, one for each key in ascending order. Tied times leave the
//! risk set one cause at a time, and the censored rows last, which changes neither the Kaplan-Meier
//! nor the Aalen-Johansen estimate.

use serde::Deserialize;

use crate::data::{EventTimes, TimeGrid};

/// A function of time that a survival forest predicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Curve {
    /// The probability of no event of any cause up to and including the time (Kaplan-Meier).
    Survival,
    /// The cumulative hazard of an event of any cause (Nelson-Aalen).
    CumulativeHazard,
    /// The expected time without an event, up to the time: the area under the survival curve.
    RestrictedMean,
    /// For each cause, the probability of an event of that cause by the time (Aalen-Johansen).
    Incidence,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Step {
    pub key: u32,
    /// The cause, from 1, or 0 for censored rows.
    pub cause: u32,
    /// The total weight of this step and of all later ones.
    pub at_risk: f64,
    /// The fraction of `at_risk` that has an event in this step.
    pub hazard: f64,
}

/// The steps of one sample, and one curve at a time. Its buffers are reused for every sample.
pub(super) struct RiskTable<'a> {
    pub grid: &'a TimeGrid,
    pub steps: Vec<Step>,
    /// The probability of no event in the first `i` steps, for each `i`.
    pub survival: Vec<f64>,
    /// The value of the curve after the first `i` steps, for each `i`.
    pub values: Vec<f64>,
}

/// The first-order change in a curve Q when weight is added to the sample.
///
/// The change at time t is `offset − Q(t) × slope`. Both terms are sums over the steps up to t.
#[derive(Clone, Copy, Default)]
pub(super) struct Influence {
    pub offset: f64,
    pub slope: f64,
}

impl Influence {
    #[must_use]
    pub fn add_scaled(self, other: Self, factor: f64) -> Self {
        Self {
            offset: self.offset + factor * other.offset,
            slope: self.slope + factor * other.slope,
        }
    }
}

impl<'a> RiskTable<'a> {
    pub fn new(grid: &'a TimeGrid) -> Self {
        Self { grid, steps: vec![], survival: vec![], values: vec![] }
    }

    /// Returns the table of all rows of `outcomes`, for the same use as [`Self::fill`].
    pub fn from_rows(outcomes: &'a EventTimes, weights: Option<&[f64]>, curve: Curve) -> Self {
        let mut sums = vec![0.0; outcomes.grid.key_count()];
        for (row, &key) in outcomes.keys.iter().enumerate() {
            sums[key as usize] += weights.map_or(1.0, |weights| weights[row]);
        }
        let mut table = Self::new(&outcomes.grid);
        table.fill(&mut (0..).zip(sums).filter(|&(_, sum)| sum > 0.0).collect::<Vec<_>>(), curve);
        table
    }

    /// Sets the sample to `masses`, which are (key, weight) pairs in ascending order of key.
    pub fn fill(&mut self, mut masses: &mut [(u32, f64)], curve: Curve) {
        let layout = self.grid.layout;
        if curve == Curve::CumulativeHazard && layout.cause_count > 1 {
            // The Nelson-Aalen estimate needs the tied events of all causes in one step.
            let mut len = 0;
            for index in 0..masses.len() {
                let (key, weight) = masses[index];
                let key = key - layout.get_cause(key).saturating_sub(1);
                if len > 0 && masses[len - 1].0 == key {
                    masses[len - 1].1 += weight;
                } else {
                    (masses[len], len) = ((key, weight), len + 1);
                }
            }
            masses = &mut masses[..len];
        }
        self.steps.resize(masses.len(), Step::default());
        let mut at_risk = 0.0;
        for (step, &(key, weight)) in self.steps.iter_mut().zip(&*masses).rev() {
            at_risk += weight;
            let cause = layout.get_cause(key);
            let hazard = f64::from(cause.min(1)) * weight / at_risk.max(f64::MIN_POSITIVE);
            *step = Step { key, cause, at_risk, hazard };
        }
        self.survival.resize(masses.len() + 1, 0.0);
        let mut survival = 1.0;
        self.survival[0] = survival;
        for (out, step) in self.survival[1..].iter_mut().zip(&self.steps) {
            survival *= 1.0 - step.hazard;
            *out = survival;
        }
    }

    /// Sets `values`. `cause` applies only to the incidence.
    pub fn compute_curve(&mut self, curve: Curve, cause: u32) {
        let (grid, mut previous_time) = (self.grid, 0.0);
        match curve {
            Curve::Survival => self.values.clone_from(&self.survival),
            Curve::CumulativeHazard => self.sum_increments(|step, _| step.hazard),
            Curve::Incidence => self.sum_increments(|step, survival| {
                f64::from(step.cause == cause) * survival * step.hazard
            }),
            Curve::RestrictedMean => self.sum_increments(|step, survival| {
                let time = grid.get_time(step.key);
                survival * (time - std::mem::replace(&mut previous_time, time))
            }),
        }
    }

    /// Sets `values` to the running sum of `get_increment(step, survival before the step)`.
    fn sum_increments(&mut self, mut get_increment: impl FnMut(&Step, f64) -> f64) {
        let mut sum = 0.0;
        self.values.clear();
        self.values.push(sum);
        self.values.extend(self.steps.iter().zip(&self.survival).map(|(step, &survival)| {
            sum += get_increment(step, survival);
            sum
        }));
    }

    /// Returns the computed curve at `time`, which exactly `step_count` steps do not exceed.
    #[inline(always)]
    pub fn evaluate(&self, curve: Curve, step_count: usize, time: f64) -> f64 {
        if curve != Curve::RestrictedMean {
            return self.values[step_count];
        }
        let last_time = self.steps[..step_count].last().map_or(0.0, |s| self.grid.get_time(s.key));
        self.values[step_count] + self.survival[step_count] * (time - last_time)
    }

    /// Returns the computed curve at the start of each bin.
    pub fn list_bin_values(&self) -> Vec<f64> {
        let (layout, mut step_count) = (self.grid.layout, 0);
        let get_value = |bin: usize| {
            let remaining_steps = self.steps[step_count..].iter();
            step_count += remaining_steps.take_while(|s| layout.get_bin(s.key) <= bin).count();
            self.values[step_count]
        };
        (0..self.grid.times.len()).map(get_value).collect()
    }

    /// Returns the influence on the computed curve of a unit of weight that is still at risk after
    /// the first `i` steps, for each `i`, and of one that has left in step `i`.
    ///
    /// The unit changes the hazard λ of a step whose risk set Y includes it by `(event − λ) / Y`.
    /// That multiplies all later survival probabilities by `1 − change / (1 − λ)`.
    pub fn compute_influences(&self, curve: Curve, cause: u32) -> (Vec<Influence>, Vec<Influence>) {
        let (mut remaining, mut departed) = (vec![Influence::default()], vec![]);
        for (index, step) in self.steps.iter().enumerate() {
            let slope = if step.hazard < 1.0 { 1.0 / (1.0 - step.hazard) } else { 0.0 };
            let offset = self.values[index + 1] * slope;
            let derivative = match curve {
                Curve::Survival => Influence { offset: 0.0, slope },
                Curve::CumulativeHazard => Influence { offset: 1.0, slope: 0.0 },
                Curve::RestrictedMean => Influence { offset, slope },
                Curve::Incidence => {
                    let own_term = f64::from(step.cause == cause) * self.survival[index];
                    Influence { offset: offset + own_term, slope }
                }
            };
            let survivor = remaining[index].add_scaled(derivative, -step.hazard / step.at_risk);
            departed
                .push(survivor.add_scaled(derivative, f64::from(step.cause > 0) / step.at_risk));
            remaining.push(survivor);
        }
        (remaining, departed)
    }
}
