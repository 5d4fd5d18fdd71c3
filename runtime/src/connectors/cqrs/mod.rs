//! A [`Query`](cqrs_es::Query) and a [`source`] for applications built on [`cqrs_es`].
//!
//! `cqrs-es` hands a query only the events: no state, no time, and no way to fail. So [`SinkQuery`] folds the state
//! itself, takes the time from a function of the event, and reports failures to a callback. It writes one version for
//! each event, so live dispatch and a replay give the same tables.

mod background;
mod backlog;
mod catch_up;
mod fold;
mod query;

pub use self::background::BackgroundQuery;
pub use self::fold::source;
pub use self::query::SinkQuery;
