//! A layer over `serde_json`'s serializer for what its formatter cannot see: floats that are not
//! finite, omitted fields, secrets, and keys that `#[serde(flatten)]` writes twice.

use std::any::type_name;
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fmt::{self, Display, Write};

use serde::ser::{self, Error, Serialize, Serializer};

use super::copies::{Copies, Object, StateType};
use super::secret::SECRET;
use crate::model::omit::Omit;

/// The most bytes in a commit.
pub(crate) const MAX_BYTES: usize = 16 << 20;
pub(crate) const TOO_LARGE: &str = "the commit would be larger than the limit of 16 MiB";

/// What the adapters of one value share with each other and with the formatter.
pub(crate) struct Context {
    omit: &'static Omit,
    /// It is there if the state has omitted fields.
    pub(super) state: Option<StateType>,
    /// How many omitted fields were met.
    pub(crate) omitted: Cell<usize>,
    /// The next `null` stands for a secret member, which the formatter marks for removal.
    pub(crate) is_secret_next: Cell<bool>,
    pub(crate) has_secrets: Cell<bool>,
    /// How many lists were opened.
    pub(crate) lists: Cell<usize>,
    /// The numbers of the lists that were written in the order of a hash table.
    pub(crate) sets: RefCell<Vec<usize>>,
    /// How many objects and lists were closed.
    pub(crate) closed: Cell<usize>,
    pub(crate) copies: RefCell<Copies>,
    /// Whether the error is this crate's, and so quotes no value.
    pub(crate) has_refused: Cell<bool>,
    /// The last field of a struct that was begun.
    pub(crate) field: Cell<Name>,
}

impl Context {
    #[inline]
    pub(crate) fn new(omit: &'static Omit, state: Option<StateType>) -> Self {
        let ([omitted, lists, closed], [is_secret_next, has_secrets, has_refused]) = Default::default();
        let (sets, copies, field) = Default::default();
        Self { omit, state, omitted, is_secret_next, has_secrets, lists, sets, closed, copies, has_refused, field }
    }

    /// Notes that the object which is closed next may be a copy of the state.
    pub(super) fn note_copy(&self) {
        self.copies.borrow_mut().push(self.closed.get());
    }

    #[cold]
    fn refuse<E: Error>(&self, cause: impl Display) -> E {
        self.has_refused.set(true);
        E::custom(cause)
    }
}

/// Where in the JSON a value is written.
#[derive(Clone, Copy)]
struct Position<'a> {
    context: &'a Context,
    /// How many objects deeper than this value the omitted fields are. `None` if they are not inside this value.
    omit_depth: Option<u8>,
    /// The value is a member of an object, and can be removed with its key.
    is_member: bool,
    /// The name of the value's Rust type.
    type_name: Name,
    /// The value is an object that the state's type may have written.
    may_be_state: bool,
}

impl Position<'_> {
    #[inline]
    fn member(self) -> Self {
        let omit_depth = self.omit_depth.and_then(|depth| depth.checked_sub(1));
        Self { omit_depth, is_member: true, may_be_state: false, ..self }
    }

    /// The content of `{"Variant": ..}`, whose key must stay.
    #[inline]
    fn variant_content(self) -> Self {
        Self { is_member: false, ..self.member() }
    }

    #[inline]
    fn element(self) -> Self {
        Self { omit_depth: None, is_member: false, may_be_state: false, ..self }
    }

    #[inline]
    fn object(self, object: Object) -> Self {
        Self { may_be_state: self.context.state.is_some_and(|state| state.may_write(self.type_name, object)), ..self }
    }

    /// Must be called just before the value's closing bracket is written.
    #[inline]
    fn end(self) {
        if self.may_be_state {
            self.context.note_copy();
        }
    }

    /// Whether this object's member is omitted. An omitted member is counted.
    #[inline]
    fn omits(self, key: &str) -> bool {
        let omits = self.omit_depth == Some(0) && self.context.omit.keys.contains(&key);
        if omits {
            self.context.omitted.update(|count| count + 1);
        }
        omits
    }
}

/// Wraps a value, a serializer, or the state of a compound value.
pub(crate) struct Adapter<'a, T> {
    inner: T,
    at: Position<'a>,
}

impl<'a, T> Adapter<'a, T> {
    #[inline]
    pub(crate) fn root(inner: T, context: &'a Context) -> Self {
        let omit_depth = (!context.omit.keys.is_empty()).then_some(context.omit.depth);
        Self::new(inner, Position { context, omit_depth, is_member: false, type_name: "", may_be_state: false })
    }

    #[inline]
    fn new(inner: T, at: Position<'a>) -> Self {
        Self { inner, at }
    }
}

impl<T: Serialize + ?Sized> Serialize for Adapter<'_, &T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.inner.serialize(Adapter::new(serializer, Position { type_name: type_name::<T>(), ..self.at }))
    }
}

/// Appends a value's text, unless the buffer would grow past the size of a commit.
pub(crate) fn write_text(out: &mut Vec<u8>, value: impl Display) -> Result<(), &'static str> {
    struct Text<'a> {
        out: &'a mut Vec<u8>,
        is_too_large: bool,
    }

    impl Write for Text<'_> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.is_too_large |= self.out.len() + text.len() > MAX_BYTES;
            if self.is_too_large {
                return Err(fmt::Error);
            }
            self.out.extend_from_slice(text.as_bytes());
            Ok(())
        }
    }

    let mut text = Text { out, is_too_large: false };
    let result = write!(text, "{value}");
    if text.is_too_large { Err(TOO_LARGE) } else { result.map_err(|_| "a `Display` implementation failed") }
}

macro_rules! forward {
    ($($method:ident($($argument:ident: $ty:ty),*))*) => {$(
        #[inline]
        fn $method(self, $($argument: $ty),*) -> Result<S::Ok, S::Error> {
            self.inner.$method($($argument),*)
        }
    )*};
}

/// The text for NaN or an infinity. `serde_json` would write `null`, which a float column reads as 0.
fn non_finite_text(float: f64) -> &'static str {
    match float {
        f64::INFINITY => "inf",
        f64::NEG_INFINITY => "-inf",
        _ => "nan",
    }
}

/// Serde writes a set as it writes a list, so only the name of the iterator's type tells the two apart.
#[inline]
fn may_iterate_hash_table(iterator: &str) -> bool {
    let iterator = iterator.strip_prefix("core::iter::adapters::map::Map<").unwrap_or(iterator);
    // Serde copies the fields of a flattened variant into a type of its own, which hides theirs.
    let is_copy = iterator.ends_with("::content::Content>") && iterator.contains("serde");
    iterator.starts_with("std::collections::hash::") || iterator.starts_with("hashbrown::") || is_copy
}

type Name = &'static str;

impl<'a, S: Serializer> Serializer for Adapter<'a, S> {
    type Ok = S::Ok;
    type Error = S::Error;
    type SerializeSeq = Adapter<'a, S::SerializeSeq>;
    type SerializeTuple = Adapter<'a, S::SerializeTuple>;
    type SerializeTupleStruct = Adapter<'a, S::SerializeTupleStruct>;
    type SerializeTupleVariant = Adapter<'a, S::SerializeTupleVariant>;
    type SerializeMap = Map<'a, S::SerializeMap>;
    type SerializeStruct = Adapter<'a, S::SerializeStruct>;
    type SerializeStructVariant = Adapter<'a, S::SerializeStructVariant>;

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
        let mut text = Vec::with_capacity(48);
        write_text(&mut text, value).map_err(|cause| self.at.context.refuse(cause))?;
        self.inner.serialize_str(str::from_utf8(&text).map_err(S::Error::custom)?)
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.inner.serialize_some(&Adapter::new(value, self.at))
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: Name, value: &T) -> Result<S::Ok, S::Error> {
        if name == SECRET && self.at.is_member {
            self.at.context.is_secret_next.set(true);
            return self.inner.serialize_unit();
        }
        self.inner.serialize_newtype_struct(name, &Adapter::new(value, self.at))
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Name,
        index: u32,
        variant: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        self.inner.serialize_newtype_variant(name, index, variant, &Adapter::new(value, self.at.variant_content()))
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> Result<Self::SerializeSeq, S::Error> {
        self.inner.serialize_seq(len).map(|inner| Adapter::new(inner, self.at))
    }

    #[inline]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<S::Ok, S::Error> {
        if may_iterate_hash_table(type_name::<I::IntoIter>()) {
            self.at.context.sets.borrow_mut().push(self.at.context.lists.get());
        }
        let (mut items, mut list) = (items.into_iter(), self.serialize_seq(None)?);
        items.try_for_each(|item| ser::SerializeSeq::serialize_element(&mut list, &item))?;
        ser::SerializeSeq::end(list)
    }

    #[inline]
    fn serialize_tuple(self, len: usize) -> Result<Self::SerializeTuple, S::Error> {
        self.inner.serialize_tuple(len).map(|inner| Adapter::new(inner, self.at))
    }

    #[inline]
    fn serialize_tuple_struct(self, name: Name, len: usize) -> Result<Self::SerializeTupleStruct, S::Error> {
        self.inner.serialize_tuple_struct(name, len).map(|inner| Adapter::new(inner, self.at))
    }

    #[inline]
    fn serialize_tuple_variant(
        self,
        name: Name,
        index: u32,
        variant: Name,
        len: usize,
    ) -> Result<Self::SerializeTupleVariant, S::Error> {
        self.inner.serialize_tuple_variant(name, index, variant, len).map(|inner| Adapter::new(inner, self.at))
    }

    #[inline]
    fn serialize_map(self, len: Option<usize>) -> Result<Self::SerializeMap, S::Error> {
        // A real map knows its length and has no key twice; a struct with `flatten` promises neither.
        let seen = (len.is_none() || self.at.omit_depth == Some(0)).then(HashSet::new);
        let at = match len {
            // `serde_json` closes an empty map as it opens it.
            Some(0) => self.at,
            Some(_) => self.at.object(Object::Map),
            None => self.at.object(Object::Flattened),
        };
        Ok(Map { inner: self.inner.serialize_map(len)?, at, seen, skips_value: false })
    }

    #[inline]
    fn serialize_struct(self, name: Name, len: usize) -> Result<Self::SerializeStruct, S::Error> {
        Ok(Adapter::new(self.inner.serialize_struct(name, len)?, self.at.object(Object::Named(name))))
    }

    #[inline]
    fn serialize_struct_variant(
        self,
        name: Name,
        index: u32,
        variant: Name,
        len: usize,
    ) -> Result<Self::SerializeStructVariant, S::Error> {
        let at = self.at.variant_content().object(Object::Named(name));
        Ok(Adapter::new(self.inner.serialize_struct_variant(name, index, variant, len)?, at))
    }
}

macro_rules! compounds {
    ($($name:ident::$method:ident($($key:ident)?) at $position:ident)*) => {$(
        impl<S: ser::$name> ser::$name for Adapter<'_, S> {
            type Ok = S::Ok;
            type Error = S::Error;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($key: Name,)? value: &T) -> Result<(), S::Error> {
                $(if self.at.omits($key) {
                    return Ok(());
                }
                self.at.context.field.set($key);)?
                self.inner.$method($($key,)? &Adapter::new(value, self.at.$position()))
            }

            #[inline]
            fn end(self) -> Result<S::Ok, S::Error> {
                self.at.end();
                self.inner.end()
            }
        }
    )*};
}

compounds! {
    SerializeSeq::serialize_element() at element
    SerializeTuple::serialize_element() at element
    SerializeTupleStruct::serialize_field() at element
    SerializeTupleVariant::serialize_field() at element
    SerializeStruct::serialize_field(key) at member
    SerializeStructVariant::serialize_field(key) at member
}

pub(crate) struct Map<'a, S> {
    inner: S,
    at: Position<'a>,
    /// The keys written so far, if a key could be repeated or omitted.
    seen: Option<HashSet<String>>,
    skips_value: bool,
}

impl<S: ser::SerializeMap> ser::SerializeMap for Map<'_, S> {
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
            if self.at.omits(&text) {
                self.skips_value = true;
                return Ok(());
            }
            if let Some(text) = seen.replace(text) {
                return Err(self
                    .at
                    .context
                    .refuse(format!("the key {text:?} is written twice, and a column would read either")));
            }
        }
        self.inner.serialize_key(key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), S::Error> {
        if self.skips_value { Ok(()) } else { self.inner.serialize_value(&Adapter::new(value, self.at.member())) }
    }

    fn end(self) -> Result<S::Ok, S::Error> {
        self.at.end();
        self.inner.end()
    }
}
