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

/// The name to give serde for this column: `rate` for `e.rate`, unless the type or another column has a better claim.
pub(super) fn field_for<'a>(column: &'a str, header: &[(String, String)], fields: FieldNames) -> &'a str {
    let is_identifier = |name: &str| name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '.'));
    let Some((_, bare)) = column.rsplit_once('.').filter(|(table, _)| is_identifier(table)) else { return column };
    let is_wanted = match fields {
        FieldNames::Listed(names) => names.contains(&bare) && !names.contains(&column),
        FieldNames::Unlisted => true,
        FieldNames::None => false,
    };
    if is_wanted && header.iter().all(|(name, _)| name != bare) { bare } else { column }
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
