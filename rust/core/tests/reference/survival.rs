//! Survival forests are compared with a brute-force search, and with the definitions of the curves.

use std::cell::RefCell;
use std::ops::Range;

use ndarray::{Array1, Array2, Array3, s};
use proptest::prelude::*;
use weald::explain::compute_forest_weights;
use weald::tasks::survival::{Curve, predict_curve_std_errors, predict_curves};
use weald::{
    ExecutionContext, Forest, Honesty, MaxFeatures, Model, Query, SampleSize, Survival, Table,
    TreeModel, detect_instruction_sets,
};

use crate::support::case::{Case, choose, generate_cases};
use crate::support::corruption::load_and_use;
use crate::support::criterion::ReferenceCriterion;
use crate::support::tree::ReferenceTree;
use crate::support::{assert_all_close, create_seeded_config};

const TIMES: [f64; 6] = [0.0, 0.1, 0.25, 0.25, 0.7, 3.0];
const CURVES: [Curve; 4] =
    [Curve::Survival, Curve::CumulativeHazard, Curve::RestrictedMean, Curve::Incidence];

/// The features, weights and parameters of `base`, with censored times.
#[derive(Clone, Debug)]
struct SurvivalCase {
    base: Case,
    times: Array1<f64>,
    causes: Array1<u32>,
}

impl SurvivalCase {
    fn fit(&self, context: &ExecutionContext) -> Forest {
        let target = Survival { times: self.times.view(), causes: self.causes.view() };
        Forest::fit(&self.base.create_dataset(), &target, &self.base.params, context).unwrap()
    }

    fn count_causes(&self) -> usize {
        *self.causes.iter().max().unwrap() as usize
    }

    /// Returns each distinct time of `rows`, with the hazard of each cause at that time.
    fn list_hazards(&self, rows: &[usize], weights: &[f64]) -> Vec<(f64, Vec<f64>)> {
        let mut times: Vec<f64> = rows.iter().map(|&row| self.times[row]).collect();
        times.sort_by(f64::total_cmp);
        times.dedup();
        let sum_weights = |is_counted: &dyn Fn(usize) -> bool| -> f64 {
            rows.iter().filter(|&&row| is_counted(row)).map(|&row| weights[row]).sum()
        };
        let compute_hazards = |time: f64| {
            let at_risk = sum_weights(&|row| self.times[row] >= time);
            let compute_hazard = |cause: u32| {
                sum_weights(&|row| (self.times[row], self.causes[row]) == (time, cause)) / at_risk
            };
            (time, (1..=self.count_causes() as u32).map(compute_hazard).collect())
        };
        times.into_iter().map(compute_hazards).collect()
    }

    /// Returns each of [`CURVES`] at [`TIMES`], by time and cause, under `weights`.
    fn compute_curves(&self, weights: &[f64]) -> [Vec<f64>; 4] {
        let rows: Vec<_> = (0..weights.len()).filter(|&row| weights[row] > 0.0).collect();
        let (hazards, mut curves) = (self.list_hazards(&rows, weights), [const { vec![] }; 4]);
        for end in TIMES {
            let (mut survival, mut cumulative_hazard, mut mean) = (1.0, 0.0, end);
            let mut incidences = vec![0.0; self.count_causes()];
            for (time, hazards) in hazards.iter().filter(|(time, _)| *time <= end) {
                let hazard: f64 = hazards.iter().sum();
                incidences.iter_mut().zip(hazards).for_each(|(sum, h)| *sum += survival * h);
                mean -= survival * hazard * (end - time);
                (survival, cumulative_hazard) =
                    (survival * (1.0 - hazard), cumulative_hazard + hazard);
            }
            let values = [vec![survival], vec![cumulative_hazard], vec![mean], incidences];
            curves.iter_mut().zip(values).for_each(|(curve, values)| curve.extend(values));
        }
        curves.map(|curve| if rows.is_empty() { vec![f64::NAN; curve.len()] } else { curve })
    }
}

/// The times depend on the first feature, and may be tied or 0. Events may be rare.
fn generate_survival_cases(
    row_counts: Range<usize>,
    max_depth: Option<usize>,
) -> impl Strategy<Value = SurvivalCase> {
    generate_cases(row_counts, max_depth).prop_perturb(|base, mut rng| {
        let rng = &mut rng;
        let (resolution, event_rate) =
            (choose(rng, &[4.0, 40.0, 1e9]), choose(rng, &[0.05, 0.6, 1.0]));
        let (cause_count, signal) = (choose(rng, &[1, 1, 1, 2, 3, 4]), choose(rng, &[0.0, 0.9]));
        let times = base.x.column(0).mapv(|x| {
            let scale = 1.0 - signal * if x.is_nan() { 1.0 } else { x.sin().abs() };
            (rng.random::<f64>() * scale * resolution).floor() / resolution
        });
        // The first row always has a positive weight.
        let causes = Array1::from_shape_fn(times.len(), |row| {
            u32::from(row == 0 || rng.random_bool(event_rate)) * rng.random_range(1..=cause_count)
        });
        SurvivalCase { base, times, causes }
    })
}

struct LogRankCriterion<'a> {
    case: &'a SurvivalCase,
    weights: Vec<f64>,
    /// The latest parent, and the expected events of its rows, by row and cause.
    cache: RefCell<(Vec<usize>, Array2<f64>)>,
}

impl ReferenceCriterion for LogRankCriterion<'_> {
    fn compute_gain(&self, parent: &[usize], children: [&[usize]; 2]) -> Option<f64> {
        let (Self { case, weights, .. }, cache) = (self, &mut *self.cache.borrow_mut());
        if cache.0 != parent {
            *cache = (parent.to_vec(), Array2::zeros((weights.len(), case.count_causes())));
            for (time, hazards) in case.list_hazards(parent, weights) {
                for &row in parent.iter().filter(|&&row| case.times[row] >= time) {
                    cache.1.row_mut(row).scaled_add(weights[row], &Array1::from(hazards.clone()));
                }
            }
        }
        let sum_events = |rows: &[usize], cause: usize| {
            let observed = rows.iter().filter(|&&row| case.causes[row] as usize == cause + 1);
            let expected = rows.iter().map(|&row| cache.1[[row, cause]]);
            (observed.map(|&row| weights[row]).sum::<f64>(), expected.sum::<f64>())
        };
        let (causes, params) = (0..case.count_causes(), &case.base.params.tree);
        let is_predicted = |&row: &usize| {
            let mut events = causes.clone().map(|cause| sum_events(&[row], cause));
            events.all(|(observed, expected)| observed == expected)
        };
        let min_weight = params.min_weight_fraction_leaf * weights.iter().sum::<f64>();
        let mut gain = 0.0;
        for child in children {
            let events = causes.clone().map(|cause| sum_events(child, cause));
            let events: Vec<_> = events.filter(|&(_, expected)| expected > 0.0).collect();
            if events.is_empty()
                || child.len() < params.min_samples_leaf
                || child.iter().map(|&row| weights[row]).sum::<f64>() < min_weight * (1.0 - 1e-9)
            {
                return None;
            }
            gain += events.iter().map(|(d, e)| (d - e) * (d - e) / e).sum::<f64>();
        }
        (!parent.iter().all(is_predicted)).then_some(gain)
    }

    fn compute_tolerance(&self, rows: &[usize]) -> f64 {
        1e-10 * rows.iter().map(|&row| self.weights[row]).sum::<f64>()
    }
}

proptest! {
    #![proptest_config(create_seeded_config(350))]

    #[test]
    fn log_rank_splits_are_optimal(
        mut case in prop_oneof![
            4 => generate_survival_cases(1..90, None),
            1 => generate_survival_cases(200..600, Some(2)),
        ],
        max_features in 1..12_usize,
    ) {
        case.base.params.tree.max_features = MaxFeatures::Count(max_features);
        let forest = case.fit(&ExecutionContext::default());
        for tree_index in 0..forest.ensemble().trees().len() {
            let weights = forest.ensemble().compute_sample_weights(tree_index)?;
            let rows: Vec<_> = (0..weights.len()).filter(|&row| weights[row] > 0.0).collect();
            let criterion = LogRankCriterion { case: &case, weights, cache: RefCell::default() };
            let tree = ReferenceTree::new(&case.base.x, &forest, tree_index);
            tree.assert_optimal_splits(&criterion, &case.base.params.tree, &rows);
        }
    }
}

fn assert_exact_curves(case: &SurvivalCase, is_out_of_bag: bool) {
    let (context, table) = (ExecutionContext::default(), Table::from(case.base.x.view()));
    let query = if is_out_of_bag { Query::out_of_bag(&table) } else { Query::from(&table) };
    let forest = case.fit(&context);
    let weights = compute_forest_weights(&forest, query, &table, &context).unwrap();
    let curves =
        CURVES.map(|curve| predict_curves(&forest, query, curve, &TIMES, &context).unwrap());
    for row in 0..10 {
        let mut row_weights = vec![0.0; case.times.len()];
        for entry in weights.starts[row]..weights.starts[row + 1] {
            row_weights[weights.columns[entry] as usize] = weights.values[entry];
        }
        for (actual, expected) in curves.iter().zip(case.compute_curves(&row_weights)) {
            assert_all_close(&actual.row(row), &Array1::from(expected));
        }
    }
}

proptest! {
    #![proptest_config(create_seeded_config(80))]

    /// The stumps have leaves that are large enough for their rows to be merged.
    #[test]
    fn curves_are_those_of_the_forest_weights(
        mut case in prop_oneof![
            3 => generate_survival_cases(10..60, None),
            1 => generate_survival_cases(100..130, Some(1)),
        ],
        is_honest: bool,
        is_out_of_bag: bool,
    ) {
        case.base.params.n_estimators = 5;
        case.base.params.honesty = is_honest.then(Honesty::default);
        case.base.params.bootstrap |= is_out_of_bag;
        assert_exact_curves(&case, is_out_of_bag);
    }
}

/// Each group's influence is found by a finite difference. The trees have no splits.
fn assert_exact_std_errors(mut case: SurvivalCase) {
    const STEP: f64 = 1e-6;
    const GROUP_COUNT: usize = 8;
    let params = &mut case.base.params;
    (params.n_estimators, params.group_size, params.bootstrap) = (2 * GROUP_COUNT, 2, false);
    (params.max_samples, params.tree.min_samples_split) = (SampleSize::Fraction(0.5), 1000);
    let (context, x) = (ExecutionContext::default(), case.base.x.slice(s![..1, ..]));
    let forest = case.fit(&context);
    let get_leaf = |tree_index| {
        let weights = Array1::from(forest.ensemble().compute_sample_weights(tree_index).unwrap());
        &weights / weights.sum()
    };
    let groups: Vec<_> = (0..GROUP_COUNT)
        .map(|group| (get_leaf(2 * group) + get_leaf(2 * group + 1)) / 2.0)
        .collect();
    let mean = groups.iter().fold(Array1::<f64>::zeros(case.times.len()), |sum, group| sum + group)
        / GROUP_COUNT as f64;
    for (index, curve) in CURVES.into_iter().enumerate() {
        let evaluate = |weights: Array1<f64>| {
            Array1::from(case.compute_curves(&weights.to_vec())[index].clone())
        };
        let actual =
            predict_curve_std_errors(&forest, &Table::from(x), curve, &TIMES, &context).unwrap();
        let mut influences = Array3::zeros((GROUP_COUNT / 2, 2, actual.len()));
        for (group, weights) in groups.iter().enumerate() {
            let [low, high] = [-STEP, STEP].map(|step| evaluate(&mean + step * (weights - &mean)));
            influences
                .slice_mut(s![group / 2, group % 2, ..])
                .assign(&((high - low) / (2.0 * STEP)));
        }
        for (column, &actual) in actual.iter().enumerate() {
            let expected =
                compute_matched_std_error(&influences.slice(s![.., .., column]).to_owned());
            assert!(
                (actual - expected).abs() < 1e-6 + 1e-4 * expected,
                "{curve:?}: {actual}, {expected}"
            );
        }
    }
}

proptest! {
    #![proptest_config(create_seeded_config(20))]

    #[test]
    fn std_errors_are_those_of_the_numerical_influences(
        case in generate_survival_cases(40..70, None),
    ) {
        assert_exact_std_errors(case);
    }
}

/// Returns the square root of the posterior mean variance, from the influences of pairs of groups.
fn compute_matched_std_error(pairs: &Array2<f64>) -> f64 {
    let (first, second, count) = (pairs.column(0), pairs.column(1), pairs.nrows() as f64);
    let within = (&first - &second).pow2().sum() / 4.0 / count;
    let between = (&first + &second).pow2().sum() / 4.0 / (count - 1.0);
    let std_dev = within.hypot(between) * (2.0 / count).sqrt();
    let variances = Array1::from_shape_fn(20_000, |index| (index as f64 + 0.5) * 5e-4 * std_dev);
    let densities = variances.mapv(|v| (-0.5 * ((v - within + between) / std_dev).powi(2)).exp());
    if std_dev > 0.0 { (variances.dot(&densities) / densities.sum()).sqrt() } else { 0.0 }
}

fn assert_reproducible(case: &SurvivalCase) {
    let context = ExecutionContext::default().serial();
    let expected = case.fit(&context);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    for (name, simd_level) in detect_instruction_sets() {
        let context = ExecutionContext::default().with_simd_level(simd_level);
        assert!(pool.install(|| case.fit(&context)) == expected, "{name} differs");
    }
    let loaded =
        Model::from_bytes(&Model::from(expected.clone()).to_bytes(&context).unwrap(), &context)
            .unwrap();
    assert!(**loaded.predictor().get_forest().unwrap() == expected, "the loaded forest differs");
}

proptest! {
    #![proptest_config(create_seeded_config(12))]

    /// The large cases have subtrees that are separate tasks, and that are compacted.
    #[test]
    fn survival_forests_are_bit_identical_after_any_execution_and_a_round_trip(
        case in prop_oneof![
            2 => generate_survival_cases(100..900, None),
            1 => generate_survival_cases(33_000..35_000, Some(7)),
        ],
    ) {
        assert_reproducible(&case);
    }
}

fn corrupt_each_byte(mut case: SurvivalCase) {
    let params = &mut case.base.params;
    (params.n_estimators, params.group_size, params.max_samples) =
        (4, 2, SampleSize::Fraction(0.5));
    let context = ExecutionContext::default();
    let file = Model::from(case.fit(&context)).to_bytes(&context).unwrap();
    let loads = |(offset, change): (usize, u8)| {
        let mut corrupt = file.clone();
        corrupt[offset] = corrupt[offset].wrapping_add(change);
        load_and_use(&corrupt)
    };
    let edits = (0..file.len()).flat_map(|offset| [(offset, 1), (offset, 255)]);
    let results: Vec<_> = edits.map(loads).collect();
    assert!(results.contains(&true) && results.contains(&false));
}

proptest! {
    #![proptest_config(create_seeded_config(3))]

    #[test]
    fn corrupt_survival_forests_cause_no_panic(case in generate_survival_cases(12..16, Some(1))) {
        corrupt_each_byte(case);
    }
}
