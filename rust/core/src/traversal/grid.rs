//! Traversal of rows crossed with a grid of points, for partial dependence and ICE curves.
//!
//! Each point replaces the values of the grid's features in each row. A split on one of those
//! features partitions only the points, and any other split partitions only the rows. The (row,
//! point) pairs at a node are therefore always a Cartesian product, which is stored as one range of
//! a row list and one range of a point list. A row is routed once for all the points that reach a
//! node.

use std::ops::Range;

use super::kernel::Kernel;
use super::router::RowRouter;
use crate::data::View;
use crate::model::{LeafAssignments, NodeRef, TreeEnsemble};
use crate::util::SIMD_PADDING;

/// The values that replace some features of every row.
#[derive(Clone, Copy)]
pub(crate) struct Grid<'a> {
    pub features: &'a [usize],
    /// A row for each point, and a column for each of `features`.
    pub points: View<'a, f64>,
}

/// One thread's traversal state. It reads the rows in place.
pub(crate) struct GridTraversal<'a> {
    grid: Grid<'a>,
    ensemble: &'a TreeEnsemble,
    router: RowRouter<'a>,
    range: Range<usize>,
}

impl<'a> GridTraversal<'a> {
    pub fn new(grid: Grid<'a>, ensemble: &'a TreeEnsemble, router: RowRouter<'a>) -> Self {
        Self { grid, ensemble, router, range: 0..0 }
    }
}

impl Kernel for GridTraversal<'_> {
    fn load(&mut self, range: Range<usize>) {
        self.range = range;
    }

    fn traverse(&mut self, tree_index: usize, emit: &mut dyn FnMut(&LeafAssignments)) {
        let Self { grid, router, range, .. } = self;
        let tree = &self.ensemble.trees[tree_index];
        let (first_row, point_count) = (range.start as u32, grid.points.nrows());
        let mut rows: Vec<u32> = (first_row..range.end as u32).chain([0; SIMD_PADDING]).collect();
        let (mut points, mut right_points) = ((0..point_count as u32).collect::<Vec<_>>(), vec![]);
        // Siblings have one of their two ranges in common. A subtree may permute that range, but
        // the range keeps the same elements.
        let mut stack = vec![(tree.root(), 0..range.len(), 0..point_count)];
        while let Some((node, row_range, point_range)) = stack.pop() {
            let split = match node {
                NodeRef::Split(index) => &tree.splits.get(index),
                NodeRef::Leaf(leaf) => {
                    let (rows, points) = (&rows[row_range], &points[point_range]);
                    emit(&LeafAssignments::Grid { rows, first_row, points, point_count, leaf });
                    continue;
                }
            };
            let split_range = |range: &Range<usize>, left_count| {
                [range.start..range.start + left_count, range.start + left_count..range.end]
            };
            let children = if let Some(grid_column) =
                grid.features.iter().position(|&feature| feature == split.feature())
            {
                let (points, mut left_count) = (&mut points[point_range.clone()], 0);
                for index in 0..points.len() {
                    let value = grid.points[[points[index] as usize, grid_column]];
                    let (categorical, order) = (router.categorical_features, &tree.category_order);
                    if split.sends_right(categorical.encode_value(order, split.feature(), value)) {
                        right_points.push(points[index]);
                    } else {
                        (points[left_count], left_count) = (points[index], left_count + 1);
                    }
                }
                points[left_count..].copy_from_slice(&right_points);
                right_points.clear();
                split_range(&point_range, left_count).map(|points| (row_range.clone(), points))
            } else {
                let left_count = router.partition_rows(
                    split,
                    &tree.category_order,
                    &mut rows[row_range.start..],
                    row_range.len(),
                );
                split_range(&row_range, left_count).map(|rows| (rows, point_range.clone()))
            };
            for ((rows, points), is_right) in children.into_iter().zip([false, true]) {
                if !rows.is_empty() && !points.is_empty() {
                    stack.push((split.child(is_right), rows, points));
                }
            }
        }
    }
}
