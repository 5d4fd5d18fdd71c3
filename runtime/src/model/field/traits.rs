//! The traits through which the derives learn what serde writes for a field.

use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use crate::model::shape::{Form, Member, Shape};
use crate::model::ty::{Container, Scalar};

/// A field type whose JSON is known, so that the derives can tell which flat column it gets, if any.
///
/// It is implemented for the standard library's types, and for those of `chrono`, `uuid` and ten other crates behind
/// features of their names. For your own types, use [the derive](macro@crate::SinkField) or
/// [`sink_field!`](crate::sink_field); it cannot be implemented by hand.
#[diagnostic::on_unimplemented(
    message = "the column for `{Self}` is not known",
    label = "this type does not implement `SinkField`",
    note = "derive `SinkField` on it (a struct's fields then get columns with `#[sink(expand)]`), \
     or mark the field `#[sink(as = String)]` or `#[sink(skip)]`",
    note = "to say it once, put `#[sink(types({Self} = String))]` on the struct or enum, \
     or write `clickhouse_sink::sink_field!({Self} as String);` in the type's own crate",
    note = "types of bigdecimal, bytes, chrono, indexmap, jiff, rust_decimal, smallvec, smol_str, time, ulid, url and \
     uuid need the clickhouse-sink feature of that name"
)]
pub trait SinkField {
    #[doc(hidden)]
    const SHAPE: Shape;
}

/// Describes a struct's fields and, if `VARIANTS`, an enum's variants.
///
/// This trait is separate from [`SinkField`], and the derives require it only where the members become columns. That
/// lets a type contain itself without a cycle between constants.
#[diagnostic::on_unimplemented(
    message = "the column for `{Self}` is not known",
    label = "this type does not implement `SinkField`",
    note = "derive `SinkField` on it (a struct's fields then get columns with `#[sink(expand)]`), \
     or mark the field `#[sink(as = String)]` or `#[sink(skip)]`",
    note = "to say it once, put `#[sink(types({Self} = String))]` on the struct or enum, \
     or write `clickhouse_sink::sink_field!({Self} as String);` in the type's own crate",
    note = "types of bigdecimal, bytes, chrono, indexmap, jiff, rust_decimal, smallvec, smol_str, time, ulid, url and \
     uuid need the clickhouse-sink feature of that name"
)]
pub trait Members<const VARIANTS: bool> {
    /// The shape and the members. They are one constant so that a type without this trait gives one error, not two.
    const NESTED: (Shape, &'static [Member]);
}

/// A list, a set or a map, for `#[sink(column)]` and `#[sink(rows)]`.
#[diagnostic::on_unimplemented(
    message = "`column` and `rows` are for lists, sets and maps, and `{Self}` is not one",
    label = "not a collection of the standard library",
    note = "if serde writes the type as a collection, name that collection, as in `#[sink(as = Vec<Line>)]`"
)]
pub trait Collection {
    /// The type of an element, or of a map's value.
    type Element;
    /// Whether serde writes a list or an object.
    const CONTAINER: Container;
    /// Whether the collection is inside an `Option`.
    const OPTIONAL: bool = false;
}

/// A decimal, which has a column once it is given a scale.
#[diagnostic::on_unimplemented(
    message = "`scale` is for decimals, and `{Self}` is not one",
    label = "not a `rust_decimal::Decimal` or a `BigDecimal`",
    note = "remove `scale`, or turn on the clickhouse-sink feature `rust_decimal` or `bigdecimal`",
    note = "a newtype declares its scale on its own field; for another decimal type, add `as = Decimal`"
)]
pub trait Unscaled {
    /// The shape before the scale is set.
    const SHAPE: Shape;
}

/// Tells whether `T` is an `Option`, even behind a type alias or a pointer. `OptionProbe::<T>::OPTIONAL` resolves to
/// the inherent constant if `T` is an `Option`, and otherwise to the constant of [`NotOptional`].
pub struct OptionProbe<T: ?Sized>(PhantomData<T>);

/// The answer of [`OptionProbe`] for every type that is not an `Option`.
pub trait NotOptional {
    /// `false`
    const OPTIONAL: bool = false;
}

impl<T: ?Sized> NotOptional for OptionProbe<T> {}

macro_rules! optional {
    ($($ty:ty),*) => {$(
        impl<T> OptionProbe<$ty> {
            /// `true`
            pub const OPTIONAL: bool = true;
        }
    )*};
}

optional!(Option<T>, &Option<T>, Box<Option<T>>, Rc<Option<T>>, Arc<Option<T>>);

/// For `#[sink(as = UnixSeconds)]`: a timestamp that serde writes as whole seconds since 1970.
/// Its column is `DateTime64(0, 'UTC')`.
#[derive(Debug)]
pub enum UnixSeconds {}

/// For `#[sink(as = UnixMillis)]`: a timestamp that serde writes as milliseconds since 1970.
/// Its column is `DateTime64(3, 'UTC')`.
#[derive(Debug)]
pub enum UnixMillis {}

/// For `#[sink(as = UnixMicros)]`: a timestamp that serde writes as microseconds since 1970.
/// Its column is `DateTime64(6, 'UTC')`.
#[derive(Debug)]
pub enum UnixMicros {}

/// For `#[sink(as = UnixFractionalSeconds)]`: a timestamp that serde writes as seconds since 1970 with a fraction, in a
/// float or in text. Its column is `DateTime64(6, 'UTC')`, and has the nearest microsecond.
#[derive(Debug)]
pub enum UnixFractionalSeconds {}

impl_leaf_types!(timestamp(Form::UnixMicros) => UnixMicros);
impl_leaf_types!(timestamp(Form::UnixFractionalSeconds) => UnixFractionalSeconds);
impl_leaf_types!(Shape::scalar(Scalar::DateTime64(0), Form::UnixSeconds) => UnixSeconds);
impl_leaf_types!(Shape::scalar(Scalar::DateTime64(3), Form::UnixMillis) => UnixMillis);

pub(super) const fn plain(scalar: Scalar) -> Shape {
    Shape::scalar(scalar, Form::Plain)
}

/// Timestamps default to microseconds, because a column of nanoseconds ends in the year 2262.
pub(super) const fn timestamp(form: Form) -> Shape {
    Shape::scalar(Scalar::DateTime64(6), form)
}
