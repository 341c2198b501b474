//! Growing a tree or a subtree: splitting nodes until a stopping rule holds.
//!
//! Growth is depth-first, or best-first if `max_leaf_nodes` is set. All nodes use one array of row
//! indices: each node is a contiguous range of it, and a split partitions that range in place.
//!
//! A node's split is found, and its rows are partitioned, as soon as the node is created. If it has
//! a split, it is queued as an [`ExpandEntry`]. *Expanding* an entry accepts its split and creates
//! its two children. No links between nodes are stored, because [`numbering`](super::numbering)
//! recovers the structure from the row ranges.
//!
//! A node's seed is derived from its parent's seed and from which child it is. Its split therefore
//! depends only on its rows and its path from the root, and not on the order of expansion.
//!
//! That also lets a large subtree be a separate task. The task has a copy of its rows, and its
//! result is merged into the tree at the end.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Mutex;

use fearless_simd::{Simd, dispatch};
use fearless_simd_macros::simd;
use rayon::Scope;

use super::compaction::{get_compacted_sizes, with_compact_copy};
use super::expand_queue::{ExpandEntry, ExpandQueue};
use super::monotonic::MonotonicTarget;
use crate::criterion::{Criterion, CriterionVisitor};
use crate::data::RowRange;
use crate::params::TreeParams;
use crate::splitter::{
    MonotonicBounds, MonotonicConstraint, NodeSplitter, SplitContext, TrainingFeatures, TreeContext,
};
use crate::util::{PoissonSampler, Rng, SIMD_PADDING, derive_seed, ensure_len};

/// A smaller subtree would not repay the cost of a task.
const MIN_TASK_ROWS: usize = 1024;

/// The values that all tasks of one tree have in common.
pub(super) struct GrowthContext<'t, 'a> {
    pub features: &'a TrainingFeatures<'a>,
    pub params: &'t TreeParams,
    pub tree: &'t TreeContext<'t>,
    pub monotonic_target: Option<MonotonicTarget<'t>>,
    pub max_features: usize,
    pub max_features_sampler: Option<&'t PoissonSampler>,
    /// `min_impurity_decrease`, converted to a gain.
    pub min_gain: f64,
    pub idle_growers: &'t Mutex<Vec<SubtreeGrower<'a>>>,
    /// The results of the tasks that have finished.
    pub subtrees: Mutex<Vec<Subtree>>,
}

impl<'a> GrowthContext<'_, 'a> {
    /// Lends `use_grower` a grower that no task is using.
    pub fn with_idle_grower<R>(&self, use_grower: impl FnOnce(&mut SubtreeGrower<'a>) -> R) -> R {
        let lock_growers = || self.idle_growers.lock().expect("no task has panicked");
        let idle_grower = lock_growers().pop();
        let mut grower = idle_grower.unwrap_or_else(|| SubtreeGrower::new(self.features));
        let result = use_grower(&mut grower);
        lock_growers().push(grower);
        result
    }

    /// Returns the prediction of `monotonic_target` for a node with these `rows`.
    fn compute_monotonic_value(&self, rows: &[u32]) -> f64 {
        let target = self.monotonic_target.expect("only a constrained tree has bounds");
        target.compute_node_value(rows, self.tree.weights.values)
    }
}

/// The root of a tree or a subtree.
#[derive(Clone, Copy, Default)]
pub(super) struct SubtreeRoot {
    pub row_count: usize,
    pub depth: u32,
    /// The seed of its parent, or of the tree.
    pub parent_seed: u64,
    /// The root of a tree counts as a right child.
    pub is_left: bool,
    pub bounds: MonotonicBounds,
}

/// The result of a task.
pub(super) struct Subtree {
    /// The index in the tree's row array at which `rows` start.
    offset: u32,
    rows: Vec<u32>,
    entries: Vec<ExpandEntry>,
}

impl Subtree {
    /// Copies each of `subtrees` into the tree that has these `rows` and `entries`.
    fn merge_all(mut subtrees: Vec<Self>, rows: &mut [u32], entries: &mut Vec<ExpandEntry>) {
        // A subtree has stale rows in the range of any subtree that it started.
        subtrees.sort_unstable_by_key(|subtree| Reverse(subtree.rows.len()));
        entries.reserve_exact(subtrees.iter().map(|subtree| subtree.entries.len()).sum());
        for Self { offset, rows: subtree_rows, entries: subtree_entries } in subtrees {
            rows[offset as usize..][..subtree_rows.len()].copy_from_slice(&subtree_rows);
            entries.extend(subtree_entries.into_iter().map(|entry| entry.shift(offset)));
        }
    }
}

/// A subtree that is grown on a compact copy of its rows' data.
struct CompactSubtree<'c, 't, 'a> {
    context: &'c GrowthContext<'t, 'a>,
    root: SubtreeRoot,
    /// The rows of `root`, which growth partitions.
    rows: &'c mut [u32],
}

impl CompactSubtree<'_, '_, '_> {
    /// Grows the subtree and returns its internal nodes, whose ranges are relative to `rows`.
    #[inline(never)]
    fn grow(self, criterion: &impl Criterion) -> Vec<ExpandEntry> {
        let table_rows = self.rows.to_vec();
        criterion.select_rows(&table_rows, self)
    }
}

impl CriterionVisitor for CompactSubtree<'_, '_, '_> {
    type Output = Vec<ExpandEntry>;

    fn visit(self, mut criterion: impl Criterion) -> Self::Output {
        let Self { context, root, rows } = self;
        let table_rows = rows.to_vec();
        let mut indices: Vec<_> = (0..rows.len() as u32).chain([0; SIMD_PADDING]).collect();
        let entries = with_compact_copy(context.tree, &table_rows, |tree| {
            criterion.start_tree(&tree.weights);
            let context = GrowthContext { tree, subtrees: Mutex::default(), ..*context };
            context.with_idle_grower(|grower| {
                // SAFETY: the indices are the rows of the copy.
                unsafe { grower.grow_with_tasks(&mut criterion, &context, root, &mut indices) };
                grower.entries.clone()
            })
        });
        rows.iter_mut().zip(indices).for_each(|(row, index)| *row = table_rows[index as usize]);
        entries
    }
}

/// The scope in which to start tasks, and the offset of the current task's rows in the tree's.
type TaskScope<'r, 's> = Option<(&'r Scope<'s>, u32)>;

/// The buffers that growing a subtree needs.
pub(super) struct SubtreeGrower<'a> {
    pub splitter: NodeSplitter<'a>,
    /// After [`Self::grow`], the internal nodes that are in no other task.
    pub entries: Vec<ExpandEntry>,
    /// If there are monotonic constraints, the bounds of the two children of each of `entries`.
    child_bounds: Vec<[MonotonicBounds; 2]>,
}

impl<'a> SubtreeGrower<'a> {
    pub fn new(features: &'a TrainingFeatures<'a>) -> Self {
        Self { splitter: NodeSplitter::new(features), entries: vec![], child_bounds: vec![] }
    }

    /// Grows the subtree of `root`, and stops early if the execution is cancelled.
    ///
    /// # Safety
    ///
    /// `rows` must be the rows of `root`, all of which are rows of the table, followed by
    /// [`SIMD_PADDING`] other entries.
    pub unsafe fn grow_with_tasks(
        &mut self,
        criterion: &mut impl Criterion,
        context: &GrowthContext<'_, 'a>,
        root: SubtreeRoot,
        rows: &mut [u32],
    ) {
        if !context.tree.is_parallel {
            // SAFETY: the caller guarantees the rows.
            return unsafe { self.grow(criterion, context, root, rows, None) };
        }
        // SAFETY: the caller guarantees the rows.
        rayon::in_place_scope(|scope| unsafe {
            self.grow(criterion, context, root, rows, Some((scope, 0)))
        });
        let subtrees = std::mem::take(&mut *context.subtrees.lock().expect("no task has panicked"));
        Subtree::merge_all(subtrees, rows, &mut self.entries);
    }

    /// Like [`Self::grow_with_tasks`], but neither waits for the tasks nor merges their results.
    unsafe fn grow<'s, C: Criterion + 's>(
        &mut self,
        criterion: &mut C,
        context: &'s GrowthContext<'s, 'a>,
        root: SubtreeRoot,
        rows: &mut [u32],
        scope: TaskScope<'_, 's>,
    ) {
        self.splitter.start_tree(context.tree.category_order);
        dispatch!(context.tree.execution.simd_level, simd => self.expand_nodes(simd, criterion, context, root, rows, scope));
    }

    #[simd]
    fn expand_nodes<'s, S: Simd, C: Criterion + 's>(
        &mut self,
        simd: S,
        criterion: &mut C,
        context: &'s GrowthContext<'s, 'a>,
        root: SubtreeRoot,
        rows: &mut [u32],
        scope: TaskScope<'_, 's>,
    ) {
        let params = context.params;
        let min_split_rows =
            params.min_samples_split.max(params.min_samples_leaf.saturating_mul(2));
        let max_depth = params.max_depth.unwrap_or(usize::MAX);
        let compacted_sizes = get_compacted_sizes(context.tree, params);
        let max_splits = params.max_leaf_nodes.map(|leaf_count| leaf_count - 1);
        let mut queue = match max_splits {
            None => ExpandQueue::DepthFirst(vec![]),
            Some(_) => ExpandQueue::BestFirst(BinaryHeap::new()),
        };
        // Each iteration creates the two children of `parent`, whose rows are `limits[0]..limits[2]`.
        // In the first, the root is one child of a placeholder, and the other is empty.
        let (row_count, mut parent) = (root.row_count as u32, None);
        let mut limits = [0, if root.is_left { row_count } else { 0 }, row_count];
        let (mut depth, mut parent_seed) = (root.depth, root.parent_seed);
        let (mut entry_count, mut remaining_splits) = (0, max_splits.unwrap_or(usize::MAX));
        while remaining_splits > 0 {
            // The left child comes last, so depth-first growth continues with rows that are cached.
            for is_left in [false, true] {
                let range = if is_left {
                    RowRange::new(limits[0], limits[1])
                } else {
                    RowRange::new(limits[1], limits[2])
                };
                if range.len() < min_split_rows || depth as usize >= max_depth {
                    continue;
                }
                let get_bounds = || {
                    parent
                        .and_then(|index: usize| self.child_bounds.get(index))
                        .map_or(root.bounds, |pair| pair[usize::from(!is_left)])
                };
                let get_root = || SubtreeRoot {
                    row_count: range.len(),
                    depth,
                    parent_seed,
                    is_left,
                    bounds: get_bounds(),
                };
                // Only the smaller child becomes a task, so that each row is copied O(log n) times.
                if range.len() >= MIN_TASK_ROWS
                    && 2 * range.len() + usize::from(is_left) <= (limits[2] - limits[0]) as usize
                    && let Some(scope) = scope
                {
                    Self::start_task(criterion, context, (get_root(), range.start()), rows, scope);
                    continue;
                }
                if C::CAN_SELECT_ROWS && compacted_sizes.contains(&range.len()) {
                    let rows = &mut rows[range.start() as usize..range.end() as usize];
                    let entries =
                        CompactSubtree { context, root: get_root(), rows }.grow(criterion);
                    self.entries.truncate(entry_count);
                    self.entries
                        .extend(entries.into_iter().map(|entry| entry.shift(range.start())));
                    entry_count = self.entries.len();
                    continue;
                }
                let seed =
                    Rng::new(if is_left { !parent_seed } else { parent_seed.rotate_left(32) })
                        .next_u64();
                let bounds = context.monotonic_target.map(|_| get_bounds());
                if self.try_split_node(
                    simd,
                    criterion,
                    context,
                    (range, seed, bounds),
                    rows,
                    entry_count,
                ) {
                    let entry = &mut self.entries[entry_count];
                    (entry.start, entry.end) = (range.start(), range.end());
                    (entry.depth, entry.seed, entry.is_left) = (depth, seed, is_left);
                    queue.push(entry_count, entry.split.gain);
                    entry_count += 1;
                }
            }
            parent = queue.pop();
            let (Some(index), Ok(())) = (parent, context.tree.execution.check_cancelled()) else {
                break;
            };
            let entry = &self.entries[index];
            limits = [entry.start, entry.right_start(), entry.end];
            (depth, parent_seed, remaining_splits) =
                (entry.depth + 1, entry.seed, remaining_splits - 1);
        }
        // The entries that are still queued stay leaves, so mark and remove them.
        self.entries.truncate(entry_count);
        if max_splits.is_some() {
            while let Some(index) = queue.pop() {
                self.entries[index].split.left_row_count = 0;
            }
            self.entries.retain(|entry| entry.split.left_row_count > 0);
        }
    }

    /// Starts a task that grows the subtree of `root`, whose rows are at `start` in `rows`.
    #[inline(never)]
    fn start_task<'s, C: Criterion + 's>(
        criterion: &C,
        context: &'s GrowthContext<'s, 'a>,
        (root, start): (SubtreeRoot, u32),
        rows: &[u32],
        (scope, offset): (&Scope<'s>, u32),
    ) {
        let (mut criterion, offset, row_count) =
            (criterion.clone(), offset + start, root.row_count);
        let mut rows = rows[start as usize..][..row_count + SIMD_PADDING].to_vec();
        scope.spawn(move |scope| {
            let entries = context.with_idle_grower(|grower| {
                let scope = Some((scope, offset));
                // SAFETY: the rows are a copy of those of `root`, with their padding.
                unsafe { grower.grow(&mut criterion, context, root, &mut rows, scope) };
                grower.entries.clone()
            });
            rows.truncate(row_count);
            let subtree = Subtree { offset, rows, entries };
            context.subtrees.lock().expect("no task has panicked").push(subtree);
        });
    }

    /// Finds the best split of the node at `range` of `all_rows`, partitions its rows, and stores the split in
    /// `entries[entry_index]`. Returns false if the node is a leaf.
    #[inline(always)]
    fn try_split_node<S: Simd>(
        &mut self,
        simd: S,
        criterion: &mut impl Criterion,
        context: &GrowthContext,
        (range, seed, bounds): (RowRange, u64, Option<MonotonicBounds>),
        all_rows: &mut [u32],
        entry_index: usize,
    ) -> bool {
        let (rows, tree) = (&mut all_rows[range.start() as usize..], context.tree);
        let max_features = context.max_features_sampler.map_or(context.max_features, |sampler| {
            sampler.draw(derive_seed(seed, u64::MAX)).clamp(1, context.features.columns.len())
        });
        let monotonic = bounds.map(|bounds| MonotonicConstraint {
            directions: &context.params.monotonic_cst,
            bounds,
            node_value: context.compute_monotonic_value(&rows[..range.len()]),
        });
        let min_child_rows = context.params.min_child_rows(range.len());
        let split_context = SplitContext {
            tree,
            range,
            min_child_rows,
            monotonic: monotonic.as_ref(),
            max_features,
            seed,
        };
        let split = &mut ensure_len(&mut self.entries, entry_index + 1)[entry_index].split;
        // SAFETY: splitting only permutes the rows that the caller of `grow` has guaranteed.
        let has_split =
            unsafe { self.splitter.split_node(simd, criterion, &split_context, rows, split) }
                && split.gain >= context.min_gain;
        if let (Some(bounds), true) = (bounds, has_split) {
            let (left, right) = rows[..range.len()].split_at(split.left_row_count as usize);
            let (direction, means) = (
                context.params.monotonic_cst[split.feature as usize],
                [left, right].map(|rows| context.compute_monotonic_value(rows)),
            );
            ensure_len(&mut self.child_bounds, entry_index + 1)[entry_index] =
                bounds.compute_child_bounds(direction, split.separates_missing(), means);
        }
        has_split
    }
}
