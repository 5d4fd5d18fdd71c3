//! Gives one value to serde, in the form that the Rust type was written in.

use std::net::{Ipv4Addr, Ipv6Addr};

use serde::de::{DeserializeSeed, Deserializer, Error as _, IntoDeserializer, MapAccess, SeqAccess, Visitor};

use super::column_type::{Field, Type, take_length};
use super::misfit::Misfit;
use super::number::{decimal, narrow};
use super::scalar::{
    NANOS_PER_SECOND, Wanted, instant, visit_any_text, visit_digits, visit_integer, visit_list, visit_text,
    visit_timestamp,
};
use super::spelling::Spelling;
use crate::model::calendar::SECONDS_PER_DAY;

/// One whole value.
#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    ty: &'a Type,
    bytes: &'a [u8],
    /// A view has each key of a map as text, also a number.
    is_key: bool,
}

impl<'a> Cell<'a> {
    /// Takes the next value off bytes that are known to have it.
    #[inline]
    fn take(ty: &'a Type, bytes: &mut &'a [u8]) -> Self {
        Self { ty, bytes: ty.take(bytes).unwrap_or_default(), is_key: false }
    }

    /// The value inside any `Nullable`, unless it is NULL.
    #[inline]
    fn unless_null(self) -> Option<Self> {
        match (self.ty, self.bytes) {
            (Type::Nullable(ty), [0, bytes @ ..]) => Some(Self::take(ty, &mut &*bytes)),
            (Type::Nullable(_) | Type::Nothing, _) => None,
            _ => Some(self),
        }
    }

    #[inline]
    fn visit<'de, V: Visitor<'de>>(self, wanted: Wanted, visitor: V) -> Result<V::Value, Misfit> {
        let Some(Self { ty, mut bytes, is_key }) = self.unless_null() else {
            return visitor.visit_unit().map_err(|_: Misfit| Misfit::custom("it is NULL: read it into an `Option`"));
        };
        let number = |is_signed| narrow(bytes, is_signed).unwrap_or_default();
        match (ty, wanted) {
            (Type::Integer { bytes: 1, .. }, Wanted::Bool) if matches!(bytes, [0 | 1]) => {
                visitor.visit_bool(bytes == [1])
            }
            (Type::Bool, _) => visitor.visit_bool(bytes != [0]),
            (&Type::Integer { is_signed, .. }, Wanted::Text | Wanted::Float) => {
                visit_digits(&decimal(bytes, is_signed, 0), wanted, visitor)
            }
            (&Type::Integer { is_signed, .. }, _) => match narrow(bytes, is_signed) {
                Some(number) => visit_integer(number, visitor),
                None => visit_digits(&decimal(bytes, is_signed, 0), Wanted::Integer, visitor),
            },
            (Type::Float32, _) => visitor.visit_f32(f32::from_bits(number(false) as u32)),
            (Type::Float64, _) => visitor.visit_f64(f64::from_bits(number(false) as u64)),
            // The seconds and nanoseconds of a `chrono::TimeDelta`.
            (Type::Decimal { bytes: 16, scale: 9 }, Wanted::Tuple(2)) => {
                let parts = [number(true).div_euclid(NANOS_PER_SECOND), number(true).rem_euclid(NANOS_PER_SECOND)];
                let parts = parts.map(i64::try_from).into_iter().collect::<Result<Vec<_>, _>>();
                visit_list(parts.map_err(Misfit::custom)?, visitor)
            }
            (&Type::Decimal { scale, .. }, _) => visit_digits(&decimal(bytes, true, scale), wanted, visitor),
            (Type::Text(_), _) => match str::from_utf8(bytes) {
                Ok(text) if wanted == Wanted::Any => visit_any_text(text, visitor),
                Ok(text) if is_key && wanted != Wanted::Enum => visit_digits(text, wanted, visitor),
                Ok(text) => visit_text(text, wanted, visitor),
                Err(_) => visitor.visit_bytes(bytes),
            },
            (Type::Uuid, _) => {
                let halves = bytes.first_chunk().map_or(0, |bytes| u128::from_le_bytes(*bytes));
                let hex = hex::encode(halves.rotate_left(64).to_be_bytes());
                let groups = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]];
                visitor.visit_string(groups.join(if Spelling::of::<V>() == Spelling::Simple { "" } else { "-" }))
            }
            (Type::Ipv4, _) => visitor.visit_string(Ipv4Addr::from(number(false) as u32).to_string()),
            (Type::Ipv6, _) => {
                visitor.visit_string(Ipv6Addr::from(*bytes.first_chunk().unwrap_or(&[0; 16])).to_string())
            }
            (Type::Enum { names, .. }, _) => match names.get(&(number(true) as i16)) {
                Some(name) => visit_text(name, wanted, visitor),
                None => Err(Misfit::custom("its number has no name")),
            },
            (Type::Date { bytes: width }, _) => {
                let midnight = instant(number(*width == 4) * i128::from(SECONDS_PER_DAY), 0)?;
                match wanted {
                    Wanted::Tuple(2) => visit_list(midnight.parts().into_iter().take(2), visitor),
                    _ => visitor.visit_str(&midnight.to_string()[.."1970-01-01".len()]),
                }
            }
            (Type::Timestamp { bytes: width, precision }, _) => {
                visit_timestamp(number(*width == 8), *precision, wanted, visitor)
            }
            (Type::Array(element), _) => {
                let count = take_length(&mut bytes).unwrap_or_default();
                let mut elements = Elements { types: [element, element], left: count, bytes };
                let list = visitor.visit_seq(&mut elements)?;
                if elements.left == 0 { Ok(list) } else { Err(Misfit::custom("it has more elements than the type")) }
            }
            (Type::Map(types), _) => {
                let count = take_length(&mut bytes).unwrap_or_default();
                visitor.visit_map(Elements { types: types.each_ref(), left: count, bytes })
            }
            (Type::Tuple(fields), _) => Fields::new(fields, bytes).visit(matches!(wanted, Wanted::Tuple(_)), visitor),
            (Type::Nullable(_) | Type::Nothing, _) => visitor.visit_unit(),
        }
    }
}

macro_rules! wants {
    ($($wanted:ident: $($method:ident)*;)*) => {$($(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
            self.visit(Wanted::$wanted, visitor)
        }
    )*)*};
}

impl<'de> Deserializer<'de> for Cell<'_> {
    type Error = Misfit;

    wants! {
        Any: deserialize_any;
        Bool: deserialize_bool;
        Integer: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128;
        Integer: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128;
        Float: deserialize_f32 deserialize_f64;
        Text: deserialize_char deserialize_str deserialize_string deserialize_bytes deserialize_byte_buf;
        Text: deserialize_identifier deserialize_unit deserialize_seq deserialize_map;
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        match self.unless_null() {
            Some(value) => visitor.visit_some(value),
            None => visitor.visit_none(),
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Misfit> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Misfit> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Misfit> {
        self.visit(Wanted::Tuple(length), visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, length: usize, visitor: V) -> Result<V::Value, Misfit> {
        self.visit(Wanted::Tuple(length), visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Misfit> {
        self.visit(Wanted::Struct(name, fields), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Misfit> {
        self.visit(Wanted::Enum, visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        visitor.visit_unit()
    }
}

/// The elements of an array, or the keys and values of a map.
struct Elements<'a> {
    types: [&'a Type; 2],
    left: usize,
    bytes: &'a [u8],
}

impl<'de> SeqAccess<'de> for Elements<'_> {
    type Error = Misfit;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Misfit> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        self.next_value_seed(seed).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

impl<'de> MapAccess<'de> for Elements<'_> {
    type Error = Misfit;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Misfit> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(Cell { is_key: true, ..Cell::take(self.types[0], &mut self.bytes) }).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Misfit> {
        seed.deserialize(Cell::take(self.types[1], &mut self.bytes))
    }
}

/// The columns of a row, or the elements of a tuple.
pub(super) struct Fields<'a> {
    all: &'a [Field],
    next: usize,
    bytes: &'a [u8],
    /// Whether the last key was the next field's alias, so that its value is given once more.
    is_at_alias: bool,
}

impl<'a> Fields<'a> {
    pub(super) fn new(all: &'a [Field], bytes: &'a [u8]) -> Self {
        Self { all, next: 0, bytes, is_at_alias: false }
    }

    /// The value, if there is only one.
    pub(super) fn lone(mut self) -> Result<Cell<'a>, Misfit> {
        match self.all {
            [field] => Ok(Cell::take(&field.ty, &mut self.bytes)),
            _ => Err(Misfit::custom("it has several columns: read it into a struct or a tuple")),
        }
    }

    /// Gives the values by their names, unless they have none or the type wants them `in_order`.
    pub(super) fn visit<'de, V: Visitor<'de>>(mut self, in_order: bool, visitor: V) -> Result<V::Value, Misfit> {
        if !in_order && self.all.iter().all(|field| !field.name.is_empty()) {
            return visitor.visit_map(self);
        }
        let tuple = visitor.visit_seq(&mut self)?;
        match self.all.get(self.next) {
            Some(_) => Err(Misfit { column: Some(self.next), ..Misfit::custom("the type has fewer fields") }),
            None => Ok(tuple),
        }
    }
}

impl<'de> SeqAccess<'de> for Fields<'_> {
    type Error = Misfit;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Misfit> {
        (self.next < self.all.len()).then(|| self.next_value_seed(seed)).transpose()
    }
}

impl<'de> MapAccess<'de> for Fields<'_> {
    type Error = Misfit;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Misfit> {
        let Some(Field { name, alias, .. }) = self.all.get(self.next) else { return Ok(None) };
        let alias = alias.as_ref().filter(|_| !self.is_at_alias);
        self.is_at_alias = alias.is_some();
        seed.deserialize(alias.unwrap_or(name).as_str().into_deserializer()).map(Some)
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Misfit> {
        let column = Some(self.next);
        let ty = &self.all.get(self.next).ok_or_else(|| Misfit::custom("the row has no further column"))?.ty;
        let mut rest = self.bytes;
        let cell = Cell::take(ty, &mut rest);
        if !self.is_at_alias {
            (self.next, self.bytes) = (self.next + 1, rest);
        }
        seed.deserialize(cell).map_err(|misfit| Misfit { column, ..misfit })
    }
}
