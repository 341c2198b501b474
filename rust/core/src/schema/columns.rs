//! The columns that a model was trained on, and matching a frame to them.

use std::collections::BTreeMap;

use ndarray::{Array2, ShapeBuilder};
use rustc_hash::FxHashMap;

use super::encoding::ColumnEncoding;
use super::frame::{Frame, Value};
use crate::util::{Error, Result, check_memory, ensure};

/// The names and encodings of a model's features.
#[derive(Clone, Debug)]
pub struct Schema {
    feature_count: usize,
    names: Option<Vec<String>>,
    /// By column index. A column of plain numbers has no entry, which keeps wide schemas small.
    encodings: BTreeMap<usize, ColumnEncoding>,
}

impl Schema {
    /// `encodings` is by column index, and needs no entry for a column of plain numbers.
    pub fn new(
        feature_count: usize,
        names: Option<Vec<String>>,
        encodings: BTreeMap<usize, ColumnEncoding>,
    ) -> Result<Self> {
        ensure!(
            names.as_ref().is_none_or(|names| names.len() == feature_count),
            "the schema needs a name for each of its {feature_count} columns"
        );
        ensure!(
            encodings.keys().all(|&column| column < feature_count),
            "the schema has an encoding beyond its {feature_count} columns"
        );
        Ok(Self { feature_count, names, encodings })
    }

    /// Unnamed columns of plain numbers.
    pub fn numeric(feature_count: usize) -> Self {
        Self { feature_count, names: None, encodings: BTreeMap::new() }
    }

    /// The number of columns.
    pub fn feature_count(&self) -> usize {
        self.feature_count
    }

    /// The column names, if the training table had any.
    pub fn names(&self) -> Option<&[String]> {
        self.names.as_deref()
    }

    /// The encoding of each column that does not hold plain numbers, by index.
    pub fn encodings(&self) -> &BTreeMap<usize, ColumnEncoding> {
        &self.encodings
    }

    /// Returns the matrix that the trees read.
    ///
    /// Columns are matched by name, and extra ones are ignored. If the schema has no names, they
    /// are matched by position.
    pub fn encode(&self, frame: &Frame) -> Result<Array2<f64>> {
        let columns = self.match_columns(frame)?;
        let row_count = columns.first().map_or(0, |(_, values)| values.len());
        check_memory("the encoded features", &[row_count, columns.len(), size_of::<f64>()])?;
        let mut matrix = Array2::zeros((row_count, columns.len()).f());
        let numeric = ColumnEncoding::default();
        for (index, (name, values)) in columns.into_iter().enumerate() {
            let length = values.len();
            ensure!(length == row_count, "column {name:?} has {length} rows, not {row_count}");
            let encoding = self.encodings.get(&index).unwrap_or(&numeric);
            for (row, &value) in values.iter().enumerate() {
                matrix[[row, index]] = encoding.encode(value).ok_or_else(|| {
                    let kind = match encoding.origin() {
                        0 => format!("{:?}", encoding.kind()),
                        origin => format!("{:?} from {origin}", encoding.kind()),
                    };
                    Error::Invalid(format!(
                        "row {row} of column {name:?} has the wrong type: the model was trained \
                         on {kind}"
                    ))
                })?;
            }
        }
        Ok(matrix)
    }

    fn match_columns<'f, 'a>(
        &self,
        frame: &'f Frame<'a>,
    ) -> Result<Vec<&'f (&'a str, Vec<Value<'a>>)>> {
        let Some(names) = &self.names else {
            let (actual, expected) = (frame.columns.len(), self.feature_count);
            ensure!(
                actual == expected,
                "the frame has {actual} columns, but the model needs {expected}"
            );
            return Ok(frame.columns.iter().collect());
        };
        let mut by_name = FxHashMap::default();
        for column @ (name, _) in &frame.columns {
            ensure!(by_name.insert(*name, column).is_none(), "the frame has two columns {name:?}");
        }
        // Removing each match refuses two training columns whose labels have the same text.
        let take_column = |name: &String| {
            by_name.remove(name.as_str()).ok_or_else(|| {
                Error::Invalid(format!(
                    "the frame lacks the column {name:?}, which the model needs"
                ))
            })
        };
        names.iter().map(take_column).collect()
    }
}
