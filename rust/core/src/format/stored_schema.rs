//! The stored form of a [`Schema`].

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::schema::{Category, ColumnEncoding, ColumnKind, Schema};
use crate::util::Result;

#[derive(Serialize, Deserialize)]
pub(super) struct StoredSchema {
    feature_count: usize,
    names: Option<Vec<String>>,
    /// Only for the columns that do not hold plain numbers.
    encodings: Vec<StoredEncoding>,
}

#[derive(Serialize, Deserialize)]
struct StoredEncoding {
    column: usize,
    kind: StoredKind,
    values: StoredValues,
}

#[derive(Serialize, Deserialize)]
enum StoredKind {
    Numbers,
    Text,
    Times,
    ZonedTimes,
    Durations,
}

#[derive(Serialize, Deserialize)]
enum StoredValues {
    Continuous { origin: i128 },
    Categorical { categories: Vec<StoredCategory>, is_ordered: bool },
}

#[derive(Serialize, Deserialize)]
enum StoredCategory {
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text(ByteBuf),
}

impl StoredSchema {
    pub fn new(schema: &Schema) -> Self {
        Self {
            feature_count: schema.feature_count(),
            names: schema.names().map(<[String]>::to_vec),
            encodings: schema.encodings().iter().map(StoredEncoding::new).collect(),
        }
    }

    pub fn restore(self) -> Result<Schema> {
        let encodings = self.encodings.into_iter().map(StoredEncoding::restore).collect();
        Schema::new(self.feature_count, self.names, encodings)
    }
}

impl StoredEncoding {
    fn new((&column, encoding): (&usize, &ColumnEncoding)) -> Self {
        let store_category = |category: &Category| match category {
            &Category::Bool(value) => StoredCategory::Bool(value),
            &Category::Integer(value) => StoredCategory::Integer(value),
            &Category::Float(value) => StoredCategory::Float(value),
            Category::Text(label) => StoredCategory::Text(label.clone().into()),
        };
        let kind = match encoding.kind() {
            ColumnKind::Numbers => StoredKind::Numbers,
            ColumnKind::Text => StoredKind::Text,
            ColumnKind::Times => StoredKind::Times,
            ColumnKind::ZonedTimes => StoredKind::ZonedTimes,
            ColumnKind::Durations => StoredKind::Durations,
        };
        let values = match encoding.categories() {
            None => StoredValues::Continuous { origin: encoding.origin() },
            Some(categories) => StoredValues::Categorical {
                categories: categories.iter().map(store_category).collect(),
                is_ordered: encoding.is_ordered(),
            },
        };
        Self { column, kind, values }
    }

    fn restore(self) -> (usize, ColumnEncoding) {
        let restore_category = |category| match category {
            StoredCategory::Bool(value) => Category::Bool(value),
            StoredCategory::Integer(value) => Category::Integer(value),
            StoredCategory::Float(value) => Category::Float(value),
            StoredCategory::Text(label) => Category::Text(label.into_vec()),
        };
        let kind = match self.kind {
            StoredKind::Numbers => ColumnKind::Numbers,
            StoredKind::Text => ColumnKind::Text,
            StoredKind::Times => ColumnKind::Times,
            StoredKind::ZonedTimes => ColumnKind::ZonedTimes,
            StoredKind::Durations => ColumnKind::Durations,
        };
        let encoding = match self.values {
            StoredValues::Continuous { origin } => ColumnEncoding::continuous(kind, origin),
            StoredValues::Categorical { categories, is_ordered } => {
                let categories = categories.into_iter().map(restore_category).collect();
                ColumnEncoding::categorical(kind, categories, is_ordered)
            }
        };
        (self.column, encoding)
    }
}
