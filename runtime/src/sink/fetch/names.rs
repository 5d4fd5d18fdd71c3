//! Which field of a struct a column is for. In a join, the server may put a table's name before a column's.

use std::cell::Cell;

use serde::de::{DeserializeOwned, Deserializer, Error as _, Visitor};
use serde::forward_to_deserialize_any;

use super::misfit::Misfit;

/// What a type takes columns by.
#[derive(Clone, Copy)]
pub(super) enum FieldNames {
    /// A struct's fields and their aliases.
    Listed(&'static [&'static str]),
    /// A struct with `#[serde(flatten)]`, whose fields serde does not list.
    Unlisted,
    /// Any other type, such as a map, takes the names as they are.
    None,
}

/// The name to give serde for this column, and any second name. `e.rate` gives `rate`, unless the type or another
/// column has a better claim.
pub(super) fn field_for<'a>(
    column: &'a str,
    header: &[(String, String)],
    fields: FieldNames,
) -> (&'a str, Option<&'a str>) {
    let is_free = |bare: &&str| header.iter().all(|(name, _)| name != bare);
    match (without_table(column).filter(is_free), fields) {
        (Some(bare), FieldNames::Listed(names)) if names.contains(&bare) && !names.contains(&column) => (bare, None),
        (Some(bare), FieldNames::Unlisted) => {
            let is_alone = header.iter().filter(|(name, _)| without_table(name) == Some(bare)).count() == 1;
            (column, is_alone.then_some(bare))
        }
        _ => (column, None),
    }
}

fn without_table(column: &str) -> Option<&str> {
    let (table, bare) = column.rsplit_once('.')?;
    table.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '.')).then_some(bare)
}

/// Starts to read the type, only to hear what it asks for.
pub(super) fn field_names<T: DeserializeOwned>() -> FieldNames {
    let heard = Cell::new(FieldNames::None);
    let _ = T::deserialize(Listener(&heard));
    heard.get()
}

struct Listener<'a>(&'a Cell<FieldNames>);

impl<'de> Deserializer<'de> for Listener<'_> {
    type Error = Misfit;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Misfit> {
        Err(Misfit::custom("there is no row"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Misfit> {
        self.0.set(FieldNames::Listed(fields));
        self.deserialize_any(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        if format!("{}", &visitor as &dyn serde::de::Expected).starts_with("struct ") {
            self.0.set(FieldNames::Unlisted);
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Misfit> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit unit_struct seq
        tuple tuple_struct enum identifier ignored_any
    }
}
