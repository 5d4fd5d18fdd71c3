//! A layer over `serde_json`'s serializer for what its formatter cannot see: floats that are not
//! finite, omitted fields, and keys that `#[serde(flatten)]` writes twice.

use std::collections::HashSet;
use std::fmt::Display;

use serde::ser::{self, Error, Serialize, Serializer};

use crate::model::omit::Omit;

/// Wraps a value, a serializer, or the state of a compound value.
pub(super) struct Adapter<T> {
    inner: T,
    omit: Omit,
}

impl<T> Adapter<T> {
    #[inline]
    pub(super) fn new(inner: T, omit: Omit) -> Self {
        Self { inner, omit }
    }

    #[inline]
    fn omitting_nothing(inner: T) -> Self {
        Self::new(inner, Omit::NOTHING)
    }
}

impl<T: Serialize + ?Sized> Serialize for Adapter<&T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.inner.serialize(Adapter::new(serializer, self.omit))
    }
}

macro_rules! forward {
    ($($method:ident($($argument:ident: $ty:ty),*))*) => {$(
        #[inline]
        fn $method(self, $($argument: $ty),*) -> Result<S::Ok, S::Error> {
            self.inner.$method($($argument),*)
        }
    )*};
}

/// `serde_json` writes `null` for these, which a float column reads as 0.
fn non_finite_text(float: f64) -> &'static str {
    match float {
        f64::INFINITY => "inf",
        f64::NEG_INFINITY => "-inf",
        _ => "nan",
    }
}

type Name = &'static str;

impl<S: Serializer> Serializer for Adapter<S> {
    type Ok = S::Ok;
    type Error = S::Error;
    type SerializeSeq = Adapter<S::SerializeSeq>;
    type SerializeTuple = Adapter<S::SerializeTuple>;
    type SerializeTupleStruct = Adapter<S::SerializeTupleStruct>;
    type SerializeTupleVariant = Adapter<S::SerializeTupleVariant>;
    type SerializeMap = Map<S::SerializeMap>;
    type SerializeStruct = Adapter<S::SerializeStruct>;
    type SerializeStructVariant = Adapter<S::SerializeStructVariant>;

    forward! {
        serialize_bool(v: bool) serialize_char(v: char) serialize_str(v: &str) serialize_bytes(v: &[u8])
        serialize_i8(v: i8) serialize_i16(v: i16) serialize_i32(v: i32) serialize_i64(v: i64) serialize_i128(v: i128)
        serialize_u8(v: u8) serialize_u16(v: u16) serialize_u32(v: u32) serialize_u64(v: u64) serialize_u128(v: u128)
        serialize_none() serialize_unit() serialize_unit_struct(name: Name)
        serialize_unit_variant(name: Name, index: u32, variant: Name)
    }

    #[inline]
    fn serialize_f32(self, v: f32) -> Result<S::Ok, S::Error> {
        if v.is_finite() { self.inner.serialize_f32(v) } else { self.inner.serialize_str(non_finite_text(v.into())) }
    }

    #[inline]
    fn serialize_f64(self, v: f64) -> Result<S::Ok, S::Error> {
        if v.is_finite() { self.inner.serialize_f64(v) } else { self.inner.serialize_str(non_finite_text(v)) }
    }

    #[inline]
    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        // `serde_json` panics if a `Display` fails by itself.
        let mut text = String::with_capacity(48);
        std::fmt::write(&mut text, format_args!("{value}")).map_err(S::Error::custom)?;
        self.inner.serialize_str(&text)
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.inner.serialize_some(&Adapter::new(value, self.omit))
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: Name, value: &T) -> Result<S::Ok, S::Error> {
        self.inner.serialize_newtype_struct(name, &Adapter::new(value, self.omit))
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Name,
        index: u32,
        variant: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        self.inner.serialize_newtype_variant(name, index, variant, &Adapter::new(value, self.omit.inside()))
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> Result<Self::SerializeSeq, S::Error> {
        self.inner.serialize_seq(len).map(Adapter::omitting_nothing)
    }

    #[inline]
    fn serialize_tuple(self, len: usize) -> Result<Self::SerializeTuple, S::Error> {
        self.inner.serialize_tuple(len).map(Adapter::omitting_nothing)
    }

    #[inline]
    fn serialize_tuple_struct(self, name: Name, len: usize) -> Result<Self::SerializeTupleStruct, S::Error> {
        self.inner.serialize_tuple_struct(name, len).map(Adapter::omitting_nothing)
    }

    #[inline]
    fn serialize_tuple_variant(
        self,
        name: Name,
        index: u32,
        variant: Name,
        len: usize,
    ) -> Result<Self::SerializeTupleVariant, S::Error> {
        self.inner.serialize_tuple_variant(name, index, variant, len).map(Adapter::omitting_nothing)
    }

    #[inline]
    fn serialize_map(self, len: Option<usize>) -> Result<Self::SerializeMap, S::Error> {
        // A real map knows its length and has no key twice; a struct with `flatten` promises neither.
        let seen = (len.is_none() || !self.omit.here().is_empty()).then(HashSet::new);
        Ok(Map { inner: self.inner.serialize_map(len)?, omit: self.omit, seen, skips_value: false })
    }

    #[inline]
    fn serialize_struct(self, name: Name, len: usize) -> Result<Self::SerializeStruct, S::Error> {
        Ok(Adapter::new(self.inner.serialize_struct(name, len)?, self.omit))
    }

    #[inline]
    fn serialize_struct_variant(
        self,
        name: Name,
        index: u32,
        variant: Name,
        len: usize,
    ) -> Result<Self::SerializeStructVariant, S::Error> {
        Ok(Adapter::new(self.inner.serialize_struct_variant(name, index, variant, len)?, self.omit.inside()))
    }
}

macro_rules! compounds {
    ($($name:ident::$method:ident($($key:ident)?))*) => {$(
        impl<S: ser::$name> ser::$name for Adapter<S> {
            type Ok = S::Ok;
            type Error = S::Error;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($key: Name,)? value: &T) -> Result<(), S::Error> {
                $(if self.omit.here().contains(&$key) {
                    return Ok(());
                })?
                self.inner.$method($($key,)? &Adapter::new(value, self.omit.inside()))
            }

            #[inline]
            fn end(self) -> Result<S::Ok, S::Error> {
                self.inner.end()
            }
        }
    )*};
}

compounds! {
    SerializeSeq::serialize_element()
    SerializeTuple::serialize_element()
    SerializeTupleStruct::serialize_field()
    SerializeTupleVariant::serialize_field()
    SerializeStruct::serialize_field(key)
    SerializeStructVariant::serialize_field(key)
}

pub(super) struct Map<S> {
    inner: S,
    omit: Omit,
    /// The keys written so far, if one could be repeated or omitted.
    seen: Option<HashSet<String>>,
    skips_value: bool,
}

impl<S: ser::SerializeMap> ser::SerializeMap for Map<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), S::Error> {
        self.skips_value = false;
        if let Some(seen) = &mut self.seen {
            let text = match serde_json::to_value(key) {
                Ok(serde_json::Value::String(text)) => text,
                Ok(number) => number.to_string(),
                Err(_) => return self.inner.serialize_key(key),
            };
            if self.omit.here().contains(&text.as_str()) {
                self.skips_value = true;
                return Ok(());
            }
            if let Some(text) = seen.replace(text) {
                return Err(S::Error::custom(format_args!(
                    "the key {text:?} is written twice, and a column would read either"
                )));
            }
        }
        self.inner.serialize_key(key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), S::Error> {
        if self.skips_value { Ok(()) } else { self.inner.serialize_value(&Adapter::new(value, self.omit.inside())) }
    }

    fn end(self) -> Result<S::Ok, S::Error> {
        self.inner.end()
    }
}
