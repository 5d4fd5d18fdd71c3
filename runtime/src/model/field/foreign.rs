//! The column types for other crates' types. Each crate is behind a feature of its own name.
//!
//! None of those crates' serde features is turned on here: that could change what an application
//! writes to its own event store.

#![allow(unused_imports, reason = "each feature needs only some of them")]

use super::traits::{Collection, Members, SinkField, Unscaled, plain, timestamp};
use crate::model::shape::{Form, Member, Shape};
use crate::model::ty::{Container, Scalar};

#[cfg(feature = "ulid")]
impl_leaf_types!(plain(Scalar::String) => ulid::Ulid, ulid_1::Ulid);

#[cfg(feature = "smol_str")]
impl_leaf_types!(plain(Scalar::String) => smol_str::SmolStr);

#[cfg(feature = "indexmap")]
const _: () = {
    impl_collections!(Container::Array => {T, S} indexmap::IndexSet<T, S>);
    impl_collections!(Container::Map => {K, T, S} indexmap::IndexMap<K, T, S>);
};

#[cfg(feature = "smallvec")]
impl_collections!(Container::Array => {T, A: smallvec::Array<Item = T>} smallvec::SmallVec<A>);

// Serde writes bytes as it writes a `Vec<u8>`.
#[cfg(feature = "bytes")]
const _: () = {
    type T = u8;
    impl_collections!(Container::Array => {} bytes::Bytes, {} bytes::BytesMut);
};

#[cfg(feature = "uuid")]
impl_leaf_types!(plain(Scalar::Uuid) =>
    uuid::Uuid, uuid::NonNilUuid, uuid::fmt::Hyphenated, uuid::fmt::Simple,
);

#[cfg(feature = "url")]
impl_leaf_types!(plain(Scalar::String) => url::Url);

#[cfg(feature = "chrono")]
const _: () = {
    impl_leaf_types!(timestamp(Form::Plain) => {Tz: chrono::TimeZone} chrono::DateTime<Tz>, chrono::NaiveDateTime);
    impl_leaf_types!(plain(Scalar::Date32) => chrono::NaiveDate);
    impl_leaf_types!(plain(Scalar::String) => chrono::NaiveTime, chrono::Weekday);
    impl_leaf_types!(Shape::scalar(Scalar::Decimal(9), Form::TimeDelta) => chrono::TimeDelta);
};

#[cfg(feature = "jiff")]
const _: () = {
    impl_leaf_types!(timestamp(Form::Plain) => jiff::Timestamp, jiff::civil::DateTime);
    impl_leaf_types!(timestamp(Form::Zoned) => jiff::ZonedDateTime);
    impl_leaf_types!(plain(Scalar::Date32) => jiff::civil::Date);
    impl_leaf_types!(plain(Scalar::String) => jiff::civil::Time);
};

#[cfg(feature = "time")]
const _: () = {
    impl_leaf_types!(timestamp(Form::TimeCrate) => time::OffsetDateTime, time::UtcDateTime, time::PrimitiveDateTime);
    impl_leaf_types!(Shape::scalar(Scalar::Date32, Form::TimeCrate) => time::Date);
    impl_leaf_types!(Shape::scalar(Scalar::String, Form::TimeOfDay) => time::Time);
};

#[cfg(any(feature = "bigdecimal", feature = "rust_decimal"))]
mod decimal {
    use super::{Member, Members, Shape, SinkField, Unscaled};

    /// No type implements this. It exists so that a decimal without `scale` gets this error message.
    #[diagnostic::on_unimplemented(
        message = "a `Decimal` needs a scale",
        label = "put `#[sink(scale = N)]` on the field that is the `Decimal`, for N digits after the point",
        note = "there is no default, as no scale both holds every value and leaves room for `price * quantity`",
        note = "a newtype can say it once: `struct Money(#[sink(scale = 2)] Decimal);`"
    )]
    pub trait HasScale {}

    macro_rules! impl_decimal {
        ($ty:ty) => {
            impl Unscaled for $ty {
                const SHAPE: Shape = Shape::OPAQUE;
            }

            impl SinkField for $ty
            where
                for<'never> (): HasScale,
            {
                const SHAPE: Shape = Shape::OPAQUE;
            }

            impl<const VARIANTS: bool> Members<VARIANTS> for $ty
            where
                for<'never> (): HasScale,
            {
                const NESTED: (Shape, &'static [Member]) = (Shape::OPAQUE, &[]);
            }
        };
    }

    #[cfg(feature = "rust_decimal")]
    impl_decimal!(rust_decimal::Decimal);

    #[cfg(feature = "bigdecimal")]
    impl_decimal!(bigdecimal::BigDecimal);
}
