//! Reading the tagged JSON of format 1 lazily.
//!
//! `serde_json::Value` cannot be used, since labels may be lone surrogates or 64-bit integers of
//! either sign.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::Deserialize;
use serde_bytes::ByteBuf;
use serde_json::value::RawValue;

use crate::util::{Error, Result};

/// An unparsed JSON value.
#[derive(Clone, Copy, Deserialize)]
#[serde(transparent)]
pub(super) struct Json<'a>(#[serde(borrow)] &'a RawValue);

/// An instance of a Python class: `{"weald": [class, {"dict": [[name, value], …]}]}`.
pub(super) struct Record<'a> {
    pub class: String,
    fields: Vec<(String, Json<'a>)>,
}

impl<'a> Json<'a> {
    pub fn from_text(text: &'a str) -> Result<Self> {
        serde_json::from_str(text).map_err(|error| Error::Invalid(error.to_string()))
    }

    pub fn get_text(self) -> &'a str {
        self.0.get()
    }

    pub fn parse<T: Deserialize<'a>>(self) -> Result<T> {
        serde_json::from_str(self.get_text()).map_err(|error| Error::Invalid(error.to_string()))
    }

    pub fn parse_number<T: FromStr>(self) -> Result<T> {
        let text = self.get_tagged("float").unwrap_or(self).get_text();
        text.trim_matches('"').parse().map_err(|_| Error::Invalid("a number is invalid".into()))
    }

    /// Returns the bytes of a string, in which a lone surrogate is encoded as in WTF-8.
    pub fn parse_string(self) -> Option<Vec<u8>> {
        self.get_text().starts_with('"').then(|| self.parse().map(ByteBuf::into_vec).ok())?
    }

    /// Returns the tag and content of an object with one key.
    pub fn split_tag(self) -> Option<(&'a str, Self)> {
        self.get_text()
            .starts_with('{')
            .then(|| self.parse::<BTreeMap<_, _>>().ok()?.pop_first())?
    }

    pub fn get_tagged(self, tag: &str) -> Option<Self> {
        self.split_tag().filter(|&(actual, _)| actual == tag).map(|(_, content)| content)
    }

    /// Returns the items of a list, or of any tagged sequence such as a tuple or a dict.
    pub fn list_items(self) -> Result<Vec<Self>> {
        self.split_tag().map_or(self, |(_, content)| content).parse()
    }

    pub fn list_pairs(self) -> Result<Vec<(Self, Self)>> {
        self.list_items()?.into_iter().map(Self::parse).collect()
    }

    pub fn parse_record(self) -> Result<Record<'a>> {
        let content =
            self.get_tagged("weald").ok_or_else(|| Error::Invalid("a record is missing".into()))?;
        let (class, fields): (_, Self) = content.parse()?;
        let fields = fields.list_items()?.into_iter().map(Self::parse).collect::<Result<_>>()?;
        Ok(Record { class, fields })
    }
}

impl<'a> Record<'a> {
    /// Returns a field, unless it is absent or null.
    pub fn find(&self, name: &str) -> Option<Json<'a>> {
        let (_, value) = self.fields.iter().find(|(field, _)| field == name)?;
        Some(*value).filter(|value| value.get_text() != "null")
    }

    /// Returns the values of a record that has exactly `N` fields, in their order.
    pub fn get_values<const N: usize>(&self) -> Result<[Json<'a>; N]> {
        let values: Vec<_> = self.fields.iter().map(|&(_, value)| value).collect();
        values.try_into().map_err(|_| Error::Invalid(format!("{} needs {N} fields", self.class)))
    }

    pub fn get(&self, name: &str) -> Result<Json<'a>> {
        self.find(name).ok_or_else(|| Error::Invalid(format!("{} lacks {name}", self.class)))
    }
}
