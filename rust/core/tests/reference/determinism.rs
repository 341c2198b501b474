//! Results do not depend on the instruction set, the thread count or the storage of the features.

use proptest::prelude::*;
use weald::{ExecutionContext, Table, TreeModel, detect_instruction_sets};

use crate::support::case::generate_cases;
use crate::support::create_seeded_config;

proptest! {
    #![proptest_config(create_seeded_config(150))]

    #[test]
    fn results_are_bit_identical_across_instruction_sets_and_thread_counts(
        case in generate_cases(1..900, None),
    ) {
        let serial_context = ExecutionContext::default().serial();
        let (expected_forest, table) = (case.fit(&serial_context), Table::from(case.x.view()));
        let expected_predictions = expected_forest.predict(&table, &serial_context)?;
        let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build()?;
        for (name, simd_level) in detect_instruction_sets() {
            let context = ExecutionContext::default().with_simd_level(simd_level);
            let forest = pool.install(|| case.fit(&context));
            prop_assert!(forest == expected_forest, "the forest differs with {name}");
            let predictions = pool.install(|| forest.predict(&table, &context))?;
            prop_assert!(predictions == expected_predictions, "predictions differ with {name}");
        }
    }

    #[test]
    fn sparse_and_dense_tables_give_identical_splits(mut case in generate_cases(1..900, None)) {
        case.categorical_columns.clear();
        let context = ExecutionContext::default();
        let (sparse, dense) = (case.fit_sparse(&context), case.fit(&context));
        for (sparse, dense) in sparse.ensemble().trees().iter().zip(dense.ensemble().trees()) {
            prop_assert!(sparse.nodes() == dense.nodes());
        }
    }
}

proptest! {
    #![proptest_config(create_seeded_config(12))]

    /// Three threads for two trees make large subtrees, and the root's features, separate tasks.
    #[test]
    fn trees_do_not_depend_on_whether_subtrees_are_tasks(case in generate_cases(12_000..18_000, Some(8))) {
        let expected_forest = case.fit(&ExecutionContext::default().serial());
        let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build()?;
        prop_assert!(pool.install(|| case.fit(&ExecutionContext::default())) == expected_forest);
    }
}

proptest! {
    #![proptest_config(create_seeded_config(5))]

    /// Only the subtrees of a large dense table are grown on copies of their rows.
    #[test]
    fn trees_do_not_depend_on_compaction(mut case in generate_cases(33_000..40_000, Some(9))) {
        case.categorical_columns.clear();
        let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build()?;
        let dense = pool.install(|| case.fit(&ExecutionContext::default()));
        let sparse = case.fit_sparse(&ExecutionContext::default());
        for (sparse, dense) in sparse.ensemble().trees().iter().zip(dense.ensemble().trees()) {
            prop_assert!(sparse.nodes() == dense.nodes());
        }
    }
}
