//! Loads a model that Python saved, and predicts one row from `name=value` arguments:
//!
//! ```sh
//! cargo run --example predict -- prices.weald city=Oslo area=85
//! ```
//!
//! An empty value is missing, and a time or a duration is a whole number of seconds.

use std::error::Error;

use weald::{ColumnKind, ExecutionContext, Frame, Model, Schema, Value};

fn parse_value<'a>(
    schema: &Schema,
    name: &str,
    text: &'a str,
) -> Result<Value<'a>, Box<dyn Error>> {
    let index = schema.names().and_then(|names| names.iter().position(|other| other == name));
    let encoding = index.and_then(|index| schema.encodings().get(&index));
    Ok(match encoding.map(weald::ColumnEncoding::kind) {
        _ if text.is_empty() => Value::Missing,
        Some(ColumnKind::Text) => text.into(),
        Some(ColumnKind::Times | ColumnKind::ZonedTimes) => Value::Time(text.parse()?, 0.0),
        Some(ColumnKind::Durations) => Value::Duration(text.parse()?, 0.0),
        _ => text.parse().map(Value::Integer).or_else(|_| text.parse().map(Value::Float))?,
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (path, columns) = arguments.split_first().ok_or("usage: predict MODEL NAME=VALUE...")?;
    let context = ExecutionContext::default();
    let model = Model::load(path, &context)?;

    let mut frame = Frame::default();
    for column in columns {
        let (name, text) = column.split_once('=').ok_or("a column must be NAME=VALUE")?;
        frame = frame.with_column(name, [parse_value(model.schema(), name, text)?]);
    }
    let predictions = model.predict(&frame, &context)?;
    let labels = model
        .outputs()
        .iter()
        .flat_map(|group| group.labels.iter().map(|label| (&group.name, label)));
    for ((name, label), prediction) in labels.zip(predictions) {
        println!("{name}, {label}: {prediction}");
    }
    Ok(())
}
