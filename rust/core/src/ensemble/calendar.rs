//! Calendar features, which an ensemble derives from its columns of times.

use ndarray::Array2;
use serde::{Deserialize, Serialize};
use time::{Date, Duration};

use crate::data::Table;
use crate::predict::{Query, QueryMode};
use crate::util::{Result, check_memory, ensure};

const SECONDS_PER_DAY: f64 = 86_400.0;
/// The Gregorian calendar repeats after 400 years, which is a whole number of weeks.
const DAYS_PER_CYCLE: f64 = 146_097.0;

/// A periodic function of a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CalendarPart {
    /// The seconds since midnight.
    TimeOfDay,
    /// 0 for Monday to 6 for Sunday.
    Weekday,
    /// 1 to 31.
    DayOfMonth,
    /// 31 times the month plus the day, so that a date has the same value in leap years.
    DayOfYear,
}

/// One part of one column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CalendarFeature {
    /// The index of a column that holds seconds since `origin`.
    pub column: usize,
    /// In seconds since 1970.
    pub origin: i64,
    /// What is derived from the column.
    pub part: CalendarPart,
}

impl CalendarFeature {
    fn evaluate(&self, value: f64) -> f64 {
        let seconds = (value + self.origin as f64).floor();
        if !seconds.is_finite() {
            return f64::NAN;
        }
        let day_index = seconds.div_euclid(SECONDS_PER_DAY).rem_euclid(DAYS_PER_CYCLE);
        let date: Date = time::UtcDateTime::UNIX_EPOCH.date() + Duration::days(day_index as i64);
        match self.part {
            CalendarPart::TimeOfDay => seconds.rem_euclid(SECONDS_PER_DAY),
            CalendarPart::Weekday => date.weekday().number_days_from_monday().into(),
            CalendarPart::DayOfMonth => date.day().into(),
            CalendarPart::DayOfYear => {
                f64::from(u8::from(date.month())) * 31.0 + f64::from(date.day())
            }
        }
    }

    /// Returns a column for each of `features`.
    pub fn derive_columns(features: &[Self], table: &Table) -> Result<Array2<f64>> {
        let (row_count, column_count) = (table.row_count(), table.column_count());
        ensure!(
            features.iter().all(|feature| feature.column < column_count),
            "X has only {column_count} features"
        );
        check_memory("the calendar features", &[row_count, features.len(), size_of::<f64>()])?;
        Ok(Array2::from_shape_fn((row_count, features.len()), |(row, index)| {
            features[index].evaluate(table.column(features[index].column).value(row))
        }))
    }
}

/// Calls `run` on `query` with `features` appended to its columns. On a grid, they follow the
/// values of the columns that they are derived from.
pub(super) fn run_extended_query<T>(
    features: &[CalendarFeature],
    query: Query,
    run: impl FnOnce(Query) -> Result<T>,
) -> Result<T> {
    if features.is_empty() {
        return run(query);
    }
    let derived = CalendarFeature::derive_columns(features, query.table)?;
    let table = &query.table.append_columns(derived.view())?;
    let QueryMode::Grid(grid) = query.mode else { return run(Query { table, mode: query.mode }) };
    let (mut grid_features, mut points) = (grid.features.to_vec(), grid.points.to_owned());
    for (feature, column) in features.iter().zip(query.table.column_count()..) {
        if let Some(values) = query.get_grid_values(feature.column) {
            let derived = values.mapv(|value| feature.evaluate(value));
            points.push_column(derived.view()).expect("there is a value for each point");
            grid_features.push(column);
        }
    }
    run(Query::on_grid(table, &grid_features, points.view())?)
}
