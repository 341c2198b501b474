//! The execution settings of a call: threads, SIMD instruction set, progress and cancellation.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use fearless_simd::Level;
use rayon::prelude::*;

use super::error::{Error, Result};

/// Returns the named SIMD instruction sets that this CPU supports, from the baseline to the best.
pub fn detect_instruction_sets() -> Vec<(&'static str, Level)> {
    let best = Level::new();
    let mut instruction_sets = vec![("baseline", Level::baseline())];
    #[cfg(target_arch = "x86_64")]
    {
        instruction_sets.extend(best.as_sse4_2().map(|token| ("sse4.2", Level::Sse4_2(token))));
        instruction_sets.extend(best.as_avx2().map(|token| ("avx2", Level::Avx2(token))));
    }
    instruction_sets.push(("best", best));
    instruction_sets
}

/// The execution settings of one call. Another thread can read its progress or cancel it. No
/// setting affects the results.
///
/// By default, the call uses the current rayon thread pool and the CPU's best instruction set.
#[derive(Debug)]
pub struct ExecutionContext {
    pub(crate) simd_level: Level,
    is_serial: bool,
    is_cancelled: AtomicBool,
    total_steps: AtomicUsize,
    completed_steps: AtomicUsize,
}

impl Default for ExecutionContext {
    fn default() -> Self {
        Self {
            simd_level: Level::new(),
            is_serial: false,
            is_cancelled: AtomicBool::new(false),
            total_steps: AtomicUsize::new(0),
            completed_steps: AtomicUsize::new(0),
        }
    }
}

impl ExecutionContext {
    /// Keeps all work on the calling thread.
    #[must_use]
    pub fn serial(self) -> Self {
        Self { is_serial: true, ..self }
    }

    /// Uses one of the instruction sets that [`detect_instruction_sets`] returns.
    #[must_use]
    #[doc(hidden)]
    pub fn with_simd_level(self, simd_level: Level) -> Self {
        Self { simd_level, ..self }
    }

    /// Makes the call return [`Error::Cancelled`] at its next cancellation check.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    /// The numbers of completed steps and of all steps in the current stage.
    pub fn progress(&self) -> (usize, usize) {
        (self.completed_steps.load(Relaxed), self.total_steps.load(Relaxed))
    }

    pub(crate) fn check_cancelled(&self) -> Result<()> {
        if self.is_cancelled.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Records the progress of a stage that is not a single [`ExecutionContext::map`], and checks
    /// for cancellation.
    pub(crate) fn report_progress(&self, completed_steps: usize, total_steps: usize) -> Result<()> {
        self.total_steps.store(total_steps, Relaxed);
        self.completed_steps.store(completed_steps, Relaxed);
        self.check_cancelled()
    }

    pub(crate) fn thread_count(&self) -> usize {
        if self.is_serial { 1 } else { rayon::current_num_threads() }
    }

    /// Maps `items` in parallel as one stage of progress, and returns the results in order. Each
    /// thread calls `create_scratch` once, and passes that state to `process_item`.
    pub(crate) fn map<I: Send, S, R: Send>(
        &self,
        items: impl ExactSizeIterator<Item = I> + Send,
        create_scratch: impl Fn() -> S + Sync,
        process_item: impl Fn(&mut S, I) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        self.report_progress(0, items.len())?;
        self.map_without_progress(items, create_scratch, |state, item| {
            process_item(state, item).inspect(|_| _ = self.completed_steps.fetch_add(1, Relaxed))
        })
    }

    /// Like [`ExecutionContext::map`], for a stage that reports its progress separately.
    pub(crate) fn map_without_progress<I: Send, S, R: Send>(
        &self,
        items: impl ExactSizeIterator<Item = I> + Send,
        create_scratch: impl Fn() -> S + Sync,
        process_item: impl Fn(&mut S, I) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let run_step = |state: &mut Option<S>, item| {
            self.check_cancelled()?;
            process_item(state.get_or_insert_with(&create_scratch), item)
        };
        if self.thread_count() == 1 || items.len() == 1 {
            let mut state = None;
            return items.map(|item| run_step(&mut state, item)).collect();
        }
        // `par_bridge` distributes one item at a time, which balances the load and lets each thread
        // reuse its scratch state.
        let mut results = (items.enumerate().par_bridge())
            .map_init(|| None, |state, (index, item)| Ok((index, run_step(state, item)?)))
            .collect::<Result<Vec<_>>>()?;
        results.sort_unstable_by_key(|&(index, _)| index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }
}
