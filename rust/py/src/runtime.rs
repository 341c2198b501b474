//! Running core calls without the GIL, while Python still handles Ctrl-C and shows progress.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{LazyLock, Mutex, PoisonError, mpsc};
use std::time::Duration;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use weald::{ExecutionContext, Level};

use crate::error::convert_error;
use crate::input::Query;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const STACK_BYTES: usize = 2 << 20;
const MAX_IDLE_POOLS: usize = 8;
/// Below this many (row, tree) pairs, waking other threads costs more than it saves.
const MIN_PARALLEL_WORK: usize = 1 << 15;
/// Below this many, a call on one thread ends too soon to need progress reports or cancellation.
const MIN_MONITORED_WORK: usize = 1 << 20;
/// The amount of work to report for a call whose cost is high or hard to estimate.
pub const ALWAYS_PARALLEL: usize = usize::MAX;

/// The instruction set that `WEALD_SIMD` names, or else the best available.
static SIMD_LEVEL: LazyLock<Result<Level, String>> = LazyLock::new(|| {
    let requested = std::env::var("WEALD_SIMD").unwrap_or_else(|_| "best".into());
    let (names, levels): (Vec<_>, Vec<_>) = weald::detect_instruction_sets().into_iter().unzip();
    let level = names.iter().position(|&name| name == requested).map(|index| levels[index]);
    level.ok_or_else(|| {
        format!("WEALD_SIMD must be one of {names:?} on this CPU, not {requested:?}")
    })
});

/// The pools that no call is using, each with the ID of the process that started its threads.
///
/// Only a thread that holds the GIL locks this, so it is never locked during a fork.
static IDLE_POOLS: Mutex<Vec<(u32, ThreadPool)>> = Mutex::new(vec![]);

fn acquire_pool(thread_count: usize) -> PyResult<ThreadPool> {
    let mut pools = IDLE_POOLS.lock().unwrap_or_else(PoisonError::into_inner);
    // A forked child has none of its parent's threads, so it can neither use nor stop them.
    pools.extract_if(.., |(process, _)| *process != std::process::id()).for_each(std::mem::forget);
    if let Some(index) =
        pools.iter().position(|(_, pool)| pool.current_num_threads() == thread_count)
    {
        return Ok(pools.remove(index).1);
    }
    weald::check_memory("the threads' stacks", &[thread_count, STACK_BYTES])
        .map_err(convert_error)?;
    (ThreadPoolBuilder::new().num_threads(thread_count).stack_size(STACK_BYTES).build())
        .map_err(|error| PyRuntimeError::new_err(format!("cannot start threads: {error}")))
}

fn release_pool(pool: ThreadPool) {
    let mut pools = IDLE_POOLS.lock().unwrap_or_else(PoisonError::into_inner);
    pools.push((std::process::id(), pool));
    if pools.len() > MAX_IDLE_POOLS {
        pools.remove(0);
    }
}

/// A view of `weald._utils.runtime.Runtime`.
/// Its attributes are read only when they are needed, since a short call needs none.
#[derive(FromPyObject)]
pub struct Runtime<'py>(Bound<'py, PyAny>);

impl Runtime<'_> {
    /// Runs `call` on a query, each of whose results traverses `tree_count` trees.
    pub fn run_query<T: Send>(
        &self,
        query: &Query,
        tree_count: usize,
        call: impl FnOnce(weald::Query, &ExecutionContext) -> weald::Result<T> + Send,
    ) -> PyResult<T> {
        let table = query.features.to_table()?;
        let query = query.to_query(&table)?;
        self.run(query.result_count().saturating_mul(tree_count), |context| call(query, context))
    }

    /// Runs `call` on the thread pool.
    pub fn run_parallel<T: Send>(
        &self,
        call: impl FnOnce(&ExecutionContext) -> weald::Result<T> + Send,
    ) -> PyResult<T> {
        self.run(ALWAYS_PARALLEL, call)
    }

    /// Runs `call`, whose cost is about that of `work` (row, tree) pairs.
    pub fn run<T: Send>(
        &self,
        work: usize,
        call: impl FnOnce(&ExecutionContext) -> weald::Result<T> + Send,
    ) -> PyResult<T> {
        let py = self.0.py();
        let level = SIMD_LEVEL.clone().map_err(PyValueError::new_err)?;
        let context = ExecutionContext::default().with_simd_level(level);
        // PyO3's own exception for a panic would not be caught by `except Exception`.
        let call =
            |context: &ExecutionContext| match catch_unwind(AssertUnwindSafe(|| call(context))) {
                Ok(result) => result.map_err(convert_error),
                Err(_) => Err(PyRuntimeError::new_err("internal error in weald; please report it")),
            };
        let thread_count = match work {
            ..MIN_PARALLEL_WORK => 1,
            _ => self.0.getattr(intern!(py, "thread_count"))?.extract()?,
        };
        if thread_count == 1 && work < MIN_MONITORED_WORK {
            return py.detach(|| call(&context.serial()));
        }
        let (report_progress, context) = (self.0.getattr("report_progress")?.unbind(), &context);
        let pool = acquire_pool(thread_count)?;
        let (sender, receiver) = mpsc::channel();
        let result = py.detach(|| {
            pool.in_place_scope(move |scope| {
                scope.spawn(move |_| drop(sender.send(call(context))));
                loop {
                    if let Ok(result) = receiver.recv_timeout(POLL_INTERVAL) {
                        return result;
                    }
                    let poll_python = |py: Python| {
                        py.check_signals()?;
                        report_progress.call1(py, context.progress()).map(drop)
                    };
                    Python::attach(poll_python).inspect_err(|_| context.cancel())?;
                }
            })
        });
        release_pool(pool);
        result
    }
}
