//! Converting the values of one column to floats, in the way that was chosen at training time.

use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::frame::Value;
use super::normalization::normalize_label;

/// What a column held at training time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ColumnKind {
    /// Floats, integers or booleans.
    #[default]
    Numbers,
    /// Text labels.
    Text,
    /// Dates or times with no time zone.
    Times,
    /// Times with a time zone.
    ZonedTimes,
    /// Durations, or times of day.
    Durations,
}

/// One category of a column. That of a time or a duration is a `Float` number of seconds.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "each variant is named after its type")]
pub enum Category {
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text(Vec<u8>),
}

/// How one column is converted to floats.
#[derive(Clone, Debug, Default)]
pub struct ColumnEncoding {
    kind: ColumnKind,
    origin: i128,
    categories: Option<Vec<Category>>,
    is_ordered: bool,
    /// Built on first use, as are the next two.
    exact_index: OnceLock<ExactIndex>,
    /// The categories with each normalized label.
    normalized_index: OnceLock<FxHashMap<Vec<u8>, Vec<u32>>>,
    /// Empty if two categories are equal in single precision.
    float32_index: OnceLock<FxHashMap<NumberKey, u32>>,
}

#[derive(Clone, Debug, Default)]
struct ExactIndex {
    text: FxHashMap<Vec<u8>, u32>,
    numbers: FxHashMap<NumberKey, u32>,
}

/// A number in a form in which 1, 1.0 and `true` are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum NumberKey {
    Integer(i128),
    FloatBits(u64),
}

impl NumberKey {
    fn from_float(value: f64) -> Self {
        let is_integer = value.abs() < 1e38 && value == value.trunc();
        if is_integer { Self::Integer(value as i128) } else { Self::FloatBits(value.to_bits()) }
    }

    fn from_category(category: &Category) -> Option<Self> {
        match *category {
            Category::Bool(value) => Some(Self::Integer(value.into())),
            Category::Integer(value) => Some(Self::Integer(value)),
            Category::Float(value) => Some(Self::from_float(value)),
            Category::Text(_) => None,
        }
    }

    fn round_to_float32(self) -> Self {
        match self {
            Self::FloatBits(bits) => Self::from_float(f64::from(f64::from_bits(bits) as f32)),
            integer @ Self::Integer(_) => integer,
        }
    }
}

impl ColumnEncoding {
    /// A column of numbers, times or durations, from which `origin` is subtracted so that close
    /// values stay distinct in `f64`. For times and durations, it is in seconds.
    pub fn continuous(kind: ColumnKind, origin: i128) -> Self {
        Self { kind, origin, ..Self::default() }
    }

    /// A column whose values are encoded as their indices in `categories`.
    pub fn categorical(kind: ColumnKind, categories: Vec<Category>, is_ordered: bool) -> Self {
        Self { kind, categories: Some(categories), is_ordered, ..Self::default() }
    }

    /// What the column held at training time.
    pub fn kind(&self) -> ColumnKind {
        self.kind
    }

    /// What is subtracted from each value of a continuous column.
    pub fn origin(&self) -> i128 {
        self.origin
    }

    /// The categories of a categorical column.
    pub fn categories(&self) -> Option<&[Category]> {
        self.categories.as_deref()
    }

    /// Whether the categories have an order, so that trees split them as numbers.
    pub fn is_ordered(&self) -> bool {
        self.is_ordered
    }

    /// Returns NaN for a missing value or an unseen category, and `None` for a value of the wrong
    /// kind. A label that is not a category matches the only one with the same normal form, if any.
    pub fn encode(&self, value: Value) -> Option<f64> {
        use ColumnKind::{Durations, Numbers, Text, Times, ZonedTimes};
        let is_categorical = self.categories.is_some();
        let index = match (self.kind, value) {
            (_, Value::Missing) => None,
            (_, Value::Float(number)) if number.is_nan() => None,
            (Text, Value::Text(label)) => self.find_label(label).or_else(|| {
                if let [index] = self.find_similar_categories(label) { Some(*index) } else { None }
            }),
            (Numbers, Value::Integer(number)) if is_categorical => {
                self.find_number(NumberKey::Integer(number))
            }
            (Numbers, Value::Float(number)) if is_categorical => {
                self.find_number(NumberKey::from_float(number))
            }
            (Numbers, Value::Integer(number)) => {
                return Some(number.saturating_sub(self.origin) as f64);
            }
            // With an origin, the training integers were too large for a float to represent.
            (Numbers, Value::Float(number)) => return (self.origin == 0).then_some(number),
            (Times | ZonedTimes, Value::Time(seconds, fraction))
            | (Durations, Value::Duration(seconds, fraction)) => {
                let seconds = (seconds as f64 - self.origin as f64) + fraction;
                if !is_categorical {
                    return Some(seconds);
                }
                self.find_number(NumberKey::from_float(seconds))
            }
            // A column that was wholly missing at training time has no known kind.
            _ if self.categories.as_ref().is_some_and(Vec::is_empty) => None,
            _ => return None,
        };
        Some(index.map_or(f64::NAN, f64::from))
    }

    /// Returns the index of the category that is exactly `label`.
    pub fn find_label(&self, label: &[u8]) -> Option<u32> {
        self.get_exact_index().text.get(label).copied()
    }

    /// Returns the indices of the categories that have the same normal form as `label`.
    pub fn find_similar_categories(&self, label: &[u8]) -> &[u32] {
        let index = self.normalized_index.get_or_init(|| {
            let mut index = FxHashMap::<_, Vec<u32>>::default();
            for (category, number) in self.enumerate_categories() {
                if let Category::Text(label) = category {
                    index.entry(normalize_label(label)).or_default().push(number);
                }
            }
            index
        });
        index.get(&normalize_label(label)).map_or(&[], Vec::as_slice)
    }

    fn find_number(&self, key: NumberKey) -> Option<u32> {
        let numbers = &self.get_exact_index().numbers;
        if let Some(&index) = numbers.get(&key) {
            return Some(index);
        }
        // A fraction may have been float32 at only one of training and prediction.
        let rounded = self.float32_index.get_or_init(|| {
            let rounded: FxHashMap<_, _> =
                numbers.iter().map(|(key, &index)| (key.round_to_float32(), index)).collect();
            let is_usable = self.kind == ColumnKind::Numbers && rounded.len() == numbers.len();
            if is_usable { rounded } else { FxHashMap::default() }
        });
        rounded.get(&key.round_to_float32()).copied()
    }

    fn get_exact_index(&self) -> &ExactIndex {
        self.exact_index.get_or_init(|| {
            let mut index = ExactIndex::default();
            for (category, number) in self.enumerate_categories() {
                if let Category::Text(label) = category {
                    index.text.insert(label.clone(), number);
                }
                index.numbers.extend(NumberKey::from_category(category).map(|key| (key, number)));
            }
            index
        })
    }

    fn enumerate_categories(&self) -> impl Iterator<Item = (&Category, u32)> {
        self.categories.iter().flatten().zip(0..)
    }
}
