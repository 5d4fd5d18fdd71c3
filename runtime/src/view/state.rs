//! The trait that `#[derive(ClickHouseSink)]` implements.

use std::marker::PhantomData;

use serde::Serialize;

use super::description::{View, flat_fingerprint};
use super::event::EventType;
use super::source::RowSource;
use super::valid::check_views;
use crate::column::flat_column::FlatColumn;
use crate::column::layout::columns::Columns;
use crate::model::aggregate::AggregateType;
use crate::model::omit::Omit;
use crate::sql::fingerprint::Fingerprint;
use crate::sql::sha256::Sha256;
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

    /// The `revision` attribute, which orders definitions of the views.
    const REVISION: u32 = 0;

    /// The `stored` attribute: flat columns are computed on insert.
    const STORED: bool = false;

    /// The attribute `stored = all`: the columns of every view are computed on insert.
    const STORED_ALL: bool = false;

    /// The flat view's columns, without the system columns.
    const FLAT_COLUMNS: &'static [FlatColumn] = <Self::Layout as Columns<Self>>::LAYOUT.flat_columns();

    /// The fingerprint of the flat view's `SELECT`.
    const FLAT_FINGERPRINT: Fingerprint = flat_fingerprint(Self::AGGREGATE_TYPE, Self::FLAT_COLUMNS, Self::STORED);

    /// The `comments` attribute: doc comments become the columns' comments.
    const COMMENTS: bool = false;

    /// Every view: the flat view first, then the views that `rows`, `history_views`, `timeline` and `events` ask for.
    const VIEWS: &'static [View] = if let [_, _, ..] = Self::__VIEWS {
        check_views(Self::__VIEWS);
        Self::__VIEWS
    } else {
        &[View::derived(Self::AGGREGATE_TYPE, RowSource::STATE, Self::FLAT_COLUMNS, Self::STORED)]
    };

    /// A fingerprint of all views and their names, which the `fingerprint` attribute pins. With only the
    /// flat view, it is [`FLAT_FINGERPRINT`](Self::FLAT_FINGERPRINT).
    const VIEWS_FINGERPRINT: Fingerprint = add_other_views(Self::FLAT_FINGERPRINT, Self::__VIEWS);

    #[doc(hidden)]
    type Layout: Columns<Self>;

    /// The views, before `check_views` has run. Empty if the derive can see that there is only the flat view.
    #[doc(hidden)]
    const __VIEWS: &'static [View] = &[];

    /// Whether the derive can see that the type implements `Fold`.
    #[doc(hidden)]
    const __IS_FOLD: bool = false;

    #[doc(hidden)]
    const __HISTORY_VIEWS: bool = false;

    #[doc(hidden)]
    const __TIMELINE: bool = false;

    #[doc(hidden)]
    const __EVENT_TYPES: &'static [&'static EventType] = &[];

    /// The omitted fields of the struct, or of each variant that has omitted fields.
    #[doc(hidden)]
    const __OMITS: &'static [Omit] = &[];

    /// The entry of `__OMITS` for this value.
    #[doc(hidden)]
    fn __omitted(&self) -> &'static Omit {
        Omit::NOTHING
    }
}

/// `<FoldProbe<T>>::IS_FOLD` says whether `T` implements `Fold`: an inherent constant wins over that of [`NoFold`].
pub struct FoldProbe<T: ?Sized>(PhantomData<T>);

/// The answer of a [`FoldProbe`] for any other type.
pub trait NoFold {
    /// False.
    const IS_FOLD: bool = false;
}

impl<T: ?Sized> NoFold for FoldProbe<T> {}

/// Adds the hash of each other view's name and fingerprint to the flat view's fingerprint. The result is a sum, so that
/// reordering events or `rows` fields does not change it.
const fn add_other_views(flat: Fingerprint, views: &[View]) -> Fingerprint {
    let (mut sum, mut index) = (flat.0, 1);
    while index < views.len() {
        let mut hash = Sha256::new();
        let out = &mut SqlWriter::Hash(&mut hash);
        views[index].write_name(out);
        out.hex(views[index].fingerprint().0);
        (sum, index) = (sum.wrapping_add(hash.finish()), index + 1);
    }
    Fingerprint(sum)
}

/// Fails the build unless the fingerprint equals `pin`, the value of the `fingerprint` attribute.
#[track_caller]
pub const fn check_pin(actual: Fingerprint, pin: &str, views: &[View]) {
    if !matches!(Fingerprint::parse(pin), Some(pinned) if pinned.0 == actual.0) {
        let mut message = [0; MAX_MESSAGE];
        let mut out = SqlWriter::new(&mut message);
        out.text(if views.len() > 1 { "a view" } else { "the flat view" });
        out.text(" has changed: if that is meant, pin `fingerprint = \"");
        out.hex(actual.0);
        out.text("\"` and raise `revision`");
        let len = out.len();
        fail(&message, len);
    }
}
