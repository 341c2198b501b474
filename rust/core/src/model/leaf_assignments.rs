//! The output of a tree traversal.

/// Some rows of a batch with the leaves that they reached in one tree. Each traversal kernel emits
/// the representation that it already has, so that none needs to be converted.
#[derive(Clone, Copy)]
pub(crate) enum LeafAssignments<'a> {
    /// All of `rows` reached `leaf`. Rows are offsets from the start of the batch.
    SameLeaf { rows: &'a [u32], leaf: usize },
    /// `rows[i]` reached `leaves[i]`. Rows are offsets from the start of the batch.
    PerRow { rows: &'a [u32], leaves: &'a [u32] },
    /// Row `first_row + i` reached `leaves[i]`. Rows are offsets from the start of the batch.
    Consecutive { first_row: usize, leaves: &'a [u32] },
    /// Every pair of one of `rows` and one of the grid's `points` reached `leaf`. The result index
    /// of a pair is `(row - first_row) * point_count + point`.
    Grid { rows: &'a [u32], first_row: u32, points: &'a [u32], point_count: usize, leaf: usize },
}

impl LeafAssignments<'_> {
    /// Calls `visit(result_index, leaf)` for each assignment.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(usize, usize)) {
        match *self {
            Self::SameLeaf { rows, leaf } => rows.iter().for_each(|&row| visit(row as usize, leaf)),
            Self::PerRow { rows, leaves } => {
                rows.iter()
                    .zip(leaves)
                    .for_each(|(&row, &leaf)| visit(row as usize, leaf as usize));
            }
            Self::Consecutive { first_row, leaves } => {
                leaves.iter().zip(first_row..).for_each(|(&leaf, row)| visit(row, leaf as usize));
            }
            Self::Grid { rows, first_row, points, point_count, leaf } => {
                for start in rows.iter().map(|row| (row - first_row) as usize * point_count) {
                    points.iter().for_each(|&point| visit(start + point as usize, leaf));
                }
            }
        }
    }

    /// Calls `visit(chunk, read_leaf(leaf))` for each assignment, where `out` has a chunk of
    /// `chunk_len` elements for each result.
    ///
    /// Several leaves are read before any is visited. Otherwise, a store whose address depends on a
    /// leaf would delay the loads of the next leaf.
    #[inline(always)]
    pub fn for_each_chunk<T, L: Copy>(
        &self,
        out: &mut [T],
        chunk_len: usize,
        read_leaf: impl Fn(usize) -> L,
        visit: impl Fn(&mut [T], L),
    ) {
        const GROUP_LEN: usize = 8;
        let Self::Consecutive { first_row, leaves } = *self else {
            return self.for_each(
                #[inline(always)]
                |row, leaf| visit(&mut out[row * chunk_len..][..chunk_len], read_leaf(leaf)),
            );
        };
        let (groups, remainder) = leaves.as_chunks::<GROUP_LEN>();
        let mut out = &mut out[first_row * chunk_len..];
        for group in groups {
            let mut values = [read_leaf(group[0] as usize); GROUP_LEN];
            for lane in 1..GROUP_LEN {
                values[lane] = read_leaf(group[lane] as usize);
            }
            let chunks;
            (chunks, out) = out.split_at_mut(GROUP_LEN * chunk_len);
            for (lane, value) in values.into_iter().enumerate() {
                visit(&mut chunks[lane * chunk_len..][..chunk_len], value);
            }
        }
        for (index, &leaf) in remainder.iter().enumerate() {
            visit(&mut out[index * chunk_len..][..chunk_len], read_leaf(leaf as usize));
        }
    }
}
