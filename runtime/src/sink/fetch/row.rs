//! The header of a result, and the rows that it describes.

use serde::de::{DeserializeOwned, Deserializer, Visitor};
use serde::forward_to_deserialize_any;

use super::cell::Fields;
use super::column_type::{Field, Type, take_length, take_text};
use super::misfit::Misfit;
use super::names::{field_for, field_names};
use crate::error::{Error, ErrorKind, Result};

pub(super) struct Columns {
    fields: Vec<Field>,
    /// Each column's type, as the server spells it.
    types: Vec<String>,
    /// Whether the Rust type has turned out to be the value of a lone column, and not a row.
    is_lone: bool,
}

/// The name and the type of each column.
pub(super) type Header = Vec<(String, String)>;

/// `None` if the input ends too early, or is no header.
pub(super) fn take_header(input: &mut &[u8]) -> Option<Header> {
    let count = take_length(input).filter(|&count| count > 0)?;
    let mut texts = || {
        (0..count).map(|_| Some(String::from_utf8_lossy(take_text(input)?).into_owned())).collect::<Option<Vec<_>>>()
    };
    let (names, types) = (texts()?, texts()?);
    let is_type = |ty: &String| ty.starts_with(|first: char| first.is_ascii_uppercase()) && ty.len() > 3;
    types.iter().all(is_type).then(|| names.into_iter().zip(types).collect())
}

impl Columns {
    pub(super) fn new<T: DeserializeOwned>(header: Header) -> Result<Self> {
        let wanted = field_names::<T>();
        let field = |(name, ty): &(String, String)| {
            let unknown = || format!("the column `{name}` has the type {ty}, which cannot be read: use `toString`");
            let (field, alias) = field_for(name, &header, wanted);
            Ok(Field {
                name: field.to_owned(),
                alias: alias.map(str::to_owned),
                ty: Type::parse(ty).ok_or_else(|| Error::new(ErrorKind::Decode, unknown()))?,
            })
        };
        Ok(Self {
            fields: header.iter().map(field).collect::<Result<_>>()?,
            types: header.into_iter().map(|(_, ty)| ty).collect(),
            is_lone: false,
        })
    }

    /// Moves past one row. `None` if the input ends too early.
    #[inline]
    pub(super) fn skip_row(&self, input: &mut &[u8]) -> Option<()> {
        self.fields.iter().try_for_each(|field| field.ty.take(input).map(drop))
    }

    /// Reads a whole row, which is the result's row of this number.
    ///
    /// A type such as `Decimal` asks for any value, as a map of columns would. So a lone column's value is the second
    /// try.
    pub(super) fn read<T: DeserializeOwned>(&mut self, row: &[u8], number: u64) -> Result<T> {
        let fields = || Fields::new(&self.fields, row);
        let lone = || T::deserialize(fields().lone()?).map_err(|misfit| Misfit { column: Some(0), ..misfit });
        let read = match if self.is_lone { lone() } else { T::deserialize(Row(fields())) } {
            Err(misfit) if !self.is_lone && self.fields.len() == 1 => match lone() {
                Ok(value) => {
                    self.is_lone = true;
                    Ok(value)
                }
                Err(of_value) => Err(if misfit.cause.starts_with("invalid type: map") { of_value } else { misfit }),
            },
            read => read,
        };
        read.map_err(|misfit| self.describe(&misfit, number, std::any::type_name::<T>()))
    }

    fn describe(&self, misfit: &Misfit, row: u64, target: &str) -> Error {
        let column = misfit.column.map(|at| format!("the column `{}` ({}) of ", self.fields[at].name, self.types[at]));
        Error::new(
            ErrorKind::Decode,
            format!("{}row {row} does not fit `{target}`: {misfit}", column.unwrap_or_default()),
        )
    }
}

struct Row<'a>(Fields<'a>);

macro_rules! lone_column {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
            self.0.lone()?.$method(visitor).map_err(|misfit| Misfit { column: Some(0), ..misfit })
        }
    )*};
}

impl<'de> Deserializer<'de> for Row<'_> {
    type Error = Misfit;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        self.0.visit(false, visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        self.0.visit(true, visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Misfit> {
        self.0.visit(true, visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, _: usize, visitor: V) -> Result<V::Value, Misfit> {
        self.0.visit(true, visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Misfit> {
        visitor.visit_newtype_struct(self)
    }

    lone_column! {
        deserialize_bool deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128 deserialize_u8
        deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128 deserialize_f32 deserialize_f64
        deserialize_char deserialize_str deserialize_string deserialize_option
    }

    forward_to_deserialize_any! { bytes byte_buf unit unit_struct map struct enum identifier ignored_any }
}
