//! The ClickHouse types of flat columns.

use std::fmt;

use crate::sql::writer::{SqlWriter, render, same_text};

/// The most digits after the point in a decimal column, as in a `rust_decimal::Decimal`.
pub(crate) const MAX_SCALE: u8 = 28;
/// The most digits after the point in a timestamp column.
pub(crate) const MAX_PRECISION: u8 = 9;

/// A flat column's type, without `Nullable` and `LowCardinality`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scalar {
    /// `Bool`
    Bool,
    /// `Int8`
    Int8,
    /// `Int16`
    Int16,
    /// `Int32`
    Int32,
    /// `Int64`
    Int64,
    /// `Int128`
    Int128,
    /// `UInt8`
    UInt8,
    /// `UInt16`
    UInt16,
    /// `UInt32`
    UInt32,
    /// `UInt64`
    UInt64,
    /// `UInt128`
    UInt128,
    /// `Float32`
    Float32,
    /// `Float64`
    Float64,
    /// `String`
    String,
    /// `UUID`
    Uuid,
    /// `Date32`
    Date32,
    /// `DateTime64(precision, 'UTC')`, with a precision of at most 9.
    DateTime64(u8),
    /// `Decimal(38, scale)`, or `Decimal(76, scale)` for a scale from 10 to 28.
    Decimal(u8),
}

impl Scalar {
    /// The type's name and its parameter.
    const fn parts(self) -> (&'static str, u8) {
        match self {
            Self::Bool => ("Bool", 0),
            Self::Int8 => ("Int8", 0),
            Self::Int16 => ("Int16", 0),
            Self::Int32 => ("Int32", 0),
            Self::Int64 => ("Int64", 0),
            Self::Int128 => ("Int128", 0),
            Self::UInt8 => ("UInt8", 0),
            Self::UInt16 => ("UInt16", 0),
            Self::UInt32 => ("UInt32", 0),
            Self::UInt64 => ("UInt64", 0),
            Self::UInt128 => ("UInt128", 0),
            Self::Float32 => ("Float32", 0),
            Self::Float64 => ("Float64", 0),
            Self::String => ("String", 0),
            Self::Uuid => ("UUID", 0),
            Self::Date32 => ("Date32", 0),
            Self::DateTime64(precision) => ("DateTime64", precision),
            Self::Decimal(scale) => ("Decimal", scale),
        }
    }

    pub(crate) fn is_time(self) -> bool {
        matches!(self, Self::Date32 | Self::DateTime64(_))
    }

    pub(crate) fn is_integer(self) -> bool {
        use Scalar::*;
        matches!(self, Int8 | Int16 | Int32 | Int64 | Int128 | UInt8 | UInt16 | UInt32 | UInt64 | UInt128)
    }

    /// Writes the type's name, with `quote` around a time zone.
    pub(crate) const fn write(self, out: &mut SqlWriter<'_>, quote: &str) {
        out.text(self.parts().0);
        match self {
            Self::DateTime64(precision) => {
                out.text("(");
                out.number(precision as u64);
                out.texts(&[", ", quote, "UTC", quote, ")"]);
            }
            Self::Decimal(scale) => {
                out.text(if is_wide(scale) { "(76, " } else { "(38, " });
                out.number(scale as u64);
                out.text(")");
            }
            _ => {}
        }
    }
}

/// Whether a decimal of this scale needs more than 38 digits. A `rust_decimal::Decimal` has up to 29 digits before the
/// point.
pub(crate) const fn is_wide(scale: u8) -> bool {
    scale > 38 - 29
}

/// The kind of collection that a `column` or `rows` field reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Container {
    /// No collection: there is one value.
    None,
    /// A JSON list.
    Array,
    /// A JSON object.
    Map,
}

/// A flat column's type. It prints as `system.columns` shows it, and compares with that text.
///
/// ```
/// use clickhouse_sink::{ColumnType, Scalar};
///
/// assert_eq!(ColumnType::new(Scalar::Decimal(2)).nullable(), "Nullable(Decimal(38, 2))");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ColumnType {
    pub(crate) scalar: Scalar,
    pub(crate) nullable: bool,
    pub(crate) low_cardinality: bool,
    pub(crate) container: Container,
}

impl ColumnType {
    /// The type of this scalar, with no `Nullable`, `LowCardinality`, `Array` or `Map` around it.
    pub const fn new(scalar: Scalar) -> Self {
        Self { scalar, nullable: false, low_cardinality: false, container: Container::None }
    }

    /// Wraps the type in `Nullable`.
    #[must_use]
    pub const fn nullable(mut self) -> Self {
        self.nullable = true;
        self
    }

    /// Wraps the type, which must be a string, in `LowCardinality`.
    #[must_use]
    pub const fn low_cardinality(mut self) -> Self {
        self.low_cardinality = true;
        self
    }

    /// Wraps the type in `Array`.
    #[must_use]
    pub const fn array(mut self) -> Self {
        self.container = Container::Array;
        self
    }

    /// Wraps the type in a `Map` whose keys are `String`s.
    #[must_use]
    pub const fn map(mut self) -> Self {
        self.container = Container::Map;
        self
    }

    /// Whether the column is an `Array`.
    pub const fn is_array(self) -> bool {
        matches!(self.container, Container::Array)
    }

    /// Whether the column is a `Map`.
    pub const fn is_map(self) -> bool {
        matches!(self.container, Container::Map)
    }

    /// The type of the values in an `Array` or a `Map`. Any other type is its own element.
    pub(crate) const fn element(self) -> Self {
        Self { container: Container::None, ..self }
    }

    /// Whether a missing key reads as the type's zero, which looks like a real value, and not as NULL or as empty.
    pub(crate) const fn reads_zero_if_missing(self) -> bool {
        !self.nullable && matches!(self.container, Container::None)
    }

    /// The type inside the wrappers.
    pub const fn scalar(self) -> Scalar {
        self.scalar
    }

    /// Whether the column, or each of its elements, can be NULL.
    pub const fn is_nullable(self) -> bool {
        self.nullable
    }

    /// Whether the column, or each of its elements, is `LowCardinality`.
    pub const fn is_low_cardinality(self) -> bool {
        self.low_cardinality
    }

    /// A `const` replacement for `self == other`.
    pub(crate) const fn same(self, other: Self) -> bool {
        let (ours, theirs) = (self.scalar.parts(), other.scalar.parts());
        same_text(ours.0, theirs.0)
            && ours.1 == theirs.1
            && self.nullable == other.nullable
            && self.low_cardinality == other.low_cardinality
            && self.container as u8 == other.container as u8
    }

    /// Writes the type's name, with `quote` around a time zone.
    pub(crate) const fn write(self, out: &mut SqlWriter<'_>, quote: &str) {
        if !matches!(self.container, Container::None) {
            out.text(if self.is_map() { "Map(String, " } else { "Array(" });
            self.element().write(out, quote);
            return out.text(")");
        }
        let (open, close) = match (self.low_cardinality, self.nullable) {
            (false, false) => return self.scalar.write(out, quote),
            (false, true) => ("Nullable(", ")"),
            (true, false) => ("LowCardinality(", ")"),
            (true, true) => ("LowCardinality(Nullable(", "))"),
        };
        out.text(open);
        self.scalar.write(out, quote);
        out.text(close);
    }
}

impl From<Scalar> for ColumnType {
    fn from(scalar: Scalar) -> Self {
        Self::new(scalar)
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&render(|out| self.write(out, "'")))
    }
}

impl PartialEq<&str> for ColumnType {
    fn eq(&self, text: &&str) -> bool {
        render(|out| self.write(out, "'")) == *text
    }
}
