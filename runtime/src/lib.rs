// The README's code needs these features.
#![cfg_attr(all(feature = "cli", feature = "postgres"), doc = include_str!(concat!("../", env!("CARGO_PKG_README"))))]
#![cfg_attr(
    not(all(feature = "cli", feature = "postgres")),
    doc = "Typed, queryable ClickHouse tables from the serde state of an event-sourced aggregate. \
           Start at [the derive](macro@ClickHouseSink); the feature `client` adds `Pipeline`, and `postgres` \
           adds `EventTable`."
)]
#![cfg_attr(docsrs, feature(doc_cfg))]

// The connectors name this crate as any other program would.
#[cfg(any(feature = "cqrs-es", feature = "postgres"))]
extern crate self as clickhouse_sink;

mod column;
mod commit;
#[cfg(feature = "client")]
mod connectors;
#[cfg(feature = "dbt")]
pub mod dbt;
mod drift;
mod error;
mod model;
mod schema;
#[cfg(feature = "client")]
mod sink;
mod sql;
#[cfg(feature = "testing")]
pub mod testing;
mod view;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

/// The official client, in the version that [`Sink`] takes.
#[cfg(feature = "client")]
pub use clickhouse;
/// Makes a serde struct or enum the state of an aggregate: see [the trait](trait@ClickHouseSink).
///
/// Each field with a scalar value becomes a typed column, under the name that serde gives it. A field
/// whose JSON is not known is a compile error, never a missing column.
///
/// ```
/// use clickhouse_sink::{ClickHouseSink, SinkField};
/// use serde::Serialize;
///
/// #[derive(Serialize, SinkField)]
/// struct Address {
///     city: String,
/// }
///
/// #[derive(Serialize, ClickHouseSink)]
/// #[serde(rename_all = "camelCase")]
/// #[sink(context = "crm", aggregate = "customer")]
/// struct Customer {
///     full_name: String,
///     #[sink(expand)]
///     address: Option<Address>,
///     #[sink(omit)]
///     password_hash: String,
///     tags: Vec<String>,
/// }
///
/// let columns: Vec<_> = Customer::FLAT_COLUMNS.iter().map(|c| format!("{} {}", c.name(), c.ty())).collect();
/// assert_eq!(columns, ["fullName String", "address_city Nullable(String)"]);
/// ```
///
/// | `#[sink(..)]` on the state | Effect |
/// |---|---|
/// | `context = ".."`, `aggregate = ".."` | Name the tables. Both are required. |
/// | `revision = N` | Orders definitions of the views: a higher one wins. The default is 0. |
/// | `fingerprint = ".."` | Fails the build when any view would change, and prints the new value. |
/// | `stored` | Computes the flat columns on insert. |
/// | `stored = all` | Computes the columns of every view on insert. |
/// | `timeline` | Adds a view of each version, with the times from and to which that version was the state. |
/// | `history_views` | Adds typed views of every version, and of the state at any time. |
/// | `events = Type`, `events = [A, B]` | Adds a typed view for each event of these [`SinkEvent`](macro@SinkEvent) types. |
/// | `comments` | Makes doc comments the columns' comments. |
/// | `rename = ".."` | On an enum: names the variant's column. |
/// | `as = Type` | Serde writes that struct or enum in this one's place. |
/// | `types(Id = String, ..)` | Stands for `as` on each field of those types. The other two derives take it too. |
/// | `crate = ".."` | The path of this crate. |
///
/// | `#[sink(..)]` on a field | Effect |
/// |---|---|
/// | `skip` | No column; the field stays in the JSON. Also on a variant. |
/// | `omit` | Neither a column nor in the JSON: for secrets. It works on the state's own fields; elsewhere use [`secret()`]. |
/// | `not_secret` | Stores an event's field although the state omits a field of that name. |
/// | `expand` | A nested struct's scalars become the columns `<field>_<inner>`. |
/// | `column` | A list, set or map of scalars becomes an `Array` or a `Map`. |
/// | `rows` | A list, set or map of structs or enums gets a view, with a row for each element. |
/// | `rename = ".."` | Names the column; the JSON key stays serde's. |
/// | `as = Type` | The column that `Type` would have: for foreign types and `#[serde(with)]`. |
/// | `nullable`, `low_cardinality` | Wrap the column's type; the second is for strings. |
/// | `scale = N`, `precision = N` | Digits after the point in a decimal, in a timestamp. |
/// | `truncate` | Cuts a decimal's digits past its scale. Without it, such digits refuse the commit. |
pub use clickhouse_sink_macros::ClickHouseSink;
/// Gives each event of an enum, or a struct, a typed view: see [the trait](trait@SinkEvent).
///
/// List the type in the state's `#[sink(events = ..)]`, and add events with [`Commit::typed_event`]. Every
/// column is Nullable, so that a key which an older payload lacks reads NULL.
///
/// ```
/// use clickhouse_sink::{ClickHouseSink, SinkEvent, View};
///
/// #[derive(serde::Serialize, SinkEvent)]
/// enum OrderEvent {
///     #[sink(name = "OrderPaid", revision = 2)]
///     Paid {
///         #[serde(alias = "amount")]
///         cents: u64,
///     },
///     Cancelled,
/// }
///
/// #[derive(serde::Serialize, ClickHouseSink)]
/// #[sink(context = "sales", aggregate = "order", events = OrderEvent)]
/// struct Order {}
///
/// let names: Vec<_> = Order::VIEWS[1..].iter().map(View::name).collect();
/// assert_eq!(names, ["sales_order_event_order_paid", "sales_order_event_cancelled"]);
/// ```
///
/// | `#[sink(..)]` on a variant or a struct | Effect |
/// |---|---|
/// | `name = ".."` | The event's name. The default is serde's name for the variant or the struct. |
/// | `revision = N` | Stored with each event. The default is 1. |
/// | `view = ".."` | Names the view, and leaves the event's name as it is. |
/// | `nested` | The variant holds another event type, whose events each get a view. |
/// | `skip` | The view has only the system columns. |
///
/// A variant's `#[serde(alias)]` also reads the events of that name. Fields take the same attributes as
/// [a state's](macro@ClickHouseSink), except `omit`: use [`secret()`]. Each field of a tuple needs `rename` or
/// `skip`.
pub use clickhouse_sink_macros::SinkEvent;
/// Lets a type of your own be a field of a state: see [the trait](trait@SinkField).
///
/// | The type | Its column |
/// |---|---|
/// | A newtype, or a `#[serde(transparent)]` struct | The inner type's |
/// | An enum | Its variant's name, as `LowCardinality(String)`; none if it is untagged |
/// | An enum with `#[sink(content)]` | That of the one value which each variant holds |
/// | A struct | None, unless it is flattened or expanded |
/// | Any type with `#[sink(as = Type)]` | That of `Type`: for `#[serde(into)]` and a hand-written `Serialize` |
/// | Any type with `#[sink(skip)]` | None |
///
/// Its fields take the same attributes as [a state's](macro@ClickHouseSink), except `omit`.
///
/// ```
/// #[derive(serde::Serialize, clickhouse_sink::SinkField)]
/// struct Country(#[sink(low_cardinality)] String);
/// ```
pub use clickhouse_sink_macros::SinkField;

pub use crate::column::flat_column::FlatColumn;
pub use crate::commit::builder::Commit;
pub use crate::commit::json::secret::secret;
#[cfg(feature = "cqrs-es")]
pub use crate::connectors::cqrs;
#[cfg(feature = "postgres")]
pub use crate::connectors::postgres;
pub use crate::drift::catalog::Catalog;
pub use crate::drift::difference::{Difference, DifferenceKind, Drift};
pub use crate::drift::plan::{Plan, Step};
pub use crate::error::{Error, ErrorKind, Result};
pub use crate::model::aggregate::AggregateType;
pub use crate::model::field::traits::{SinkField, UnixFractionalSeconds, UnixMicros, UnixMillis, UnixSeconds};
pub use crate::model::ty::{ColumnType, Scalar};
pub use crate::schema::options::{DdlMode, SinkOptions};
pub use crate::schema::sink_schema::{ExpectedObject, ObjectKind, SinkSchema};
pub use crate::schema::topology::Topology;
#[cfg(feature = "cli")]
pub use crate::sink::cli::arguments::Command;
#[cfg(feature = "client")]
pub use crate::sink::{
    batcher::handle::{Batcher, Lane, Receipt},
    batcher::options::BatchOptions,
    fetch::rows::{Rows, fetch, fetch_all},
    fold::log::{EventLog, EventPage, EventRange, RecordedEvent},
    fold::state::Fold,
    fold_source::FoldSource,
    follower::handle::Follower,
    follower::options::FollowOptions,
    follower::source::{Page, Source},
    follower::status::FollowerStatus,
    guard::ErasureGuard,
    handle::Sink,
    pipeline::builder::Pipeline,
    pipeline::running::RunningPipeline,
    pipeline::status::{AggregateStatus, PipelineStatus},
    stats::Stats,
    verify::report::Verification,
};
pub use crate::sql::fingerprint::Fingerprint;
pub use crate::view::description::View;
pub use crate::view::event::SinkEvent;
pub use crate::view::lineage::{Definition, FlatLineage, Occasion, ViewAction};
pub use crate::view::state::ClickHouseSink;
