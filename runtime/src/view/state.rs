//! The trait that `#[derive(ClickHouseSink)]` implements.

use serde::Serialize;

use super::description::flat_fingerprint;
use crate::column::flat_column::FlatColumn;
use crate::column::layout::columns::Columns;
use crate::model::aggregate::AggregateType;
use crate::model::omit::Omit;
use crate::sql::fingerprint::Fingerprint;
use crate::sql::writer::{MAX_MESSAGE, SqlWriter, fail};

/// An aggregate's state, with all that its tables need known at compile time.
///
/// Use [the derive](macro@crate::ClickHouseSink); it cannot be implemented by hand.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the state of an aggregate",
    note = "add `#[derive(ClickHouseSink)]` and `#[sink(context = \"..\", aggregate = \"..\")]` to it"
)]
pub trait ClickHouseSink: Serialize {
    /// The `context` and `aggregate` attributes, which name the tables.
    const AGGREGATE_TYPE: &'static AggregateType;

    /// The `revision` attribute, which orders definitions of the flat view.
    const REVISION: u32 = 0;

    /// The `stored` attribute: flat columns are computed on insert.
    const STORED: bool = false;

    /// The flat view's columns, without the system columns.
    const FLAT_COLUMNS: &'static [FlatColumn] = <Self::Layout as Columns<Self>>::COLUMNS;

    /// The fingerprint of the flat view's `SELECT`.
    const FLAT_FINGERPRINT: Fingerprint = flat_fingerprint(Self::AGGREGATE_TYPE, Self::FLAT_COLUMNS, Self::STORED);

    #[doc(hidden)]
    type Layout: Columns<Self>;

    /// The omitted fields of the struct, or of each variant that has some.
    #[doc(hidden)]
    const __OMITS: &'static [Omit] = &[];

    /// The entry of `__OMITS` for this value.
    #[doc(hidden)]
    fn __omitted(&self) -> &'static Omit {
        Omit::NOTHING
    }
}

/// Stops the compiler unless the fingerprint is the pinned one.
#[track_caller]
pub const fn check_pin(actual: Fingerprint, pin: &str) {
    if !matches!(Fingerprint::parse(pin), Some(pinned) if pinned.0 == actual.0) {
        let mut message = [0; MAX_MESSAGE];
        let mut out = SqlWriter::new(&mut message);
        out.text("the flat view has changed: if that is meant, pin `fingerprint = \"");
        out.hex(actual.0, 16);
        out.text("\"` and raise `revision`");
        let len = out.len();
        fail(&message, len);
    }
}
