//! `cargo bench`: single-threaded benchmarks of each kernel, and of complete fits and predictions.
//!
//! Kernels are private, so each is measured by a small fit whose run time it dominates.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use ndarray::{Array1, Array2};
use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use weald::{
    Classification, Dataset, ExecutionContext, Forest, ForestParams, Regression, Splitter, Table,
    Target, TreeParams, detect_instruction_sets,
};

const FEATURE_COUNT: usize = 16;
/// A cardinality at which duplicate values are negligible.
const CONTINUOUS: u64 = 1 << 40;

/// Returns features that have `cardinality` possible values, and a smooth target with added noise.
fn generate_data(row_count: usize, cardinality: u64) -> (Array2<f64>, Array1<f64>) {
    let mut rng = SplitMix64::seed_from_u64(1);
    let mut draw_uniform =
        |cardinality: u64| (rng.next_u64() % cardinality) as f64 / cardinality as f64;
    let x = Array2::from_shape_simple_fn((row_count, FEATURE_COUNT), || draw_uniform(cardinality));
    let y = x.map_axis(ndarray::Axis(1), |x| {
        (6.0 * x[0] * x[1]).sin() + x[2] + draw_uniform(CONTINUOUS)
    });
    (x, y)
}

fn benchmark_kernels(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("kernel");
    let create_stump_params = |n_estimators, splitter| {
        let tree = TreeParams { splitter, max_depth: Some(1), ..TreeParams::default() };
        ForestParams { n_estimators, tree, ..ForestParams::single_tree() }
    };
    for (kernel, row_count, cardinality, splitter) in [
        ("small node", 3, CONTINUOUS, Splitter::Best),
        ("ranked bins", 64, CONTINUOUS, Splitter::Best),
        ("exact bins", 8192, 16, Splitter::Best),
        ("coarse bins", 8192, CONTINUOUS, Splitter::Best),
        ("random thresholds", 8192, CONTINUOUS, Splitter::Random),
    ] {
        let ((x, y), params) =
            (generate_data(row_count, cardinality), create_stump_params(100, splitter));
        let (data, target) = (Dataset::new(x.view()).unwrap(), Regression::new(y.view()));
        group.throughput(Throughput::Elements((100 * row_count * FEATURE_COUNT) as u64));
        for (instruction_set, simd_level) in detect_instruction_sets() {
            let context = ExecutionContext::default().serial().with_simd_level(simd_level);
            group.bench_function(format!("{kernel}/{instruction_set}"), |bencher| {
                bencher.iter(|| Forest::fit(&data, &target, &params, &context).unwrap());
            });
        }
    }
    for (kernel, cardinality) in [("rank by hashing", 100), ("rank by sorting", CONTINUOUS)] {
        let ((x, y), context) =
            (generate_data(100_000, cardinality), ExecutionContext::default().serial());
        let (target, params) = (Regression::new(y.view()), create_stump_params(1, Splitter::Best));
        group.throughput(Throughput::Elements(x.len() as u64));
        group.bench_function(kernel, |bencher| {
            bencher.iter(|| {
                Forest::fit(&Dataset::new(x.view()).unwrap(), &target, &params, &context).unwrap()
            });
        });
    }
}

fn benchmark_forests(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("forest");
    let ((x, y), context) =
        (generate_data(20_000, CONTINUOUS), ExecutionContext::default().serial());
    let (binary_labels, multiclass_labels) =
        (y.mapv(|y| u32::from(y > 1.5)), y.mapv(|y| (5.0 * (y + 1.0)) as u32));
    for (name, target, params) in [
        ("regression", &Regression::new(y.view()) as &dyn Target, ForestParams::regression()),
        ("2 classes", &Classification::new(binary_labels.view()), ForestParams::classification()),
        (
            "20 classes",
            &Classification::new(multiclass_labels.view()),
            ForestParams::classification(),
        ),
    ] {
        let params = ForestParams { n_estimators: 10, ..params };
        let fit =
            || Forest::fit(&Dataset::new(x.view()).unwrap(), target, &params, &context).unwrap();
        let (forest, table) = (fit(), Table::from(x.view()));
        group.bench_function(format!("fit/{name}"), |bencher| bencher.iter(fit));
        group.bench_function(format!("predict/{name}"), |bencher| {
            bencher.iter(|| forest.predict(&table, &context).unwrap())
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10);
    targets = benchmark_kernels, benchmark_forests
}
criterion_main!(benches);
