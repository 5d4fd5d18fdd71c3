//! The public functions, and the stream of rows.

use std::fmt;
use std::marker::PhantomData;

use clickhouse::query::Query;
use serde::de::DeserializeOwned;

use super::reply::Reply;
use super::row::{Columns, take_header};
use crate::error::{Error, ErrorKind, Result};
use crate::sink::server::settings::NO_PARTIAL_RESULT;

/// A profile with this setting changes the header of a result.
const BINARY_TYPES: &str = "output_format_binary_encode_types_in_binary_format";

/// A header that is not complete after this many bytes is none.
const MAX_HEADER: usize = 16 << 20;

/// Reads a query's rows into a serde type, so that a value which went into a view comes back equal.
///
/// A struct takes the columns by their names, and a tuple takes them in order. Any other value takes a lone column. The
/// result does not depend on the reader's time zone or output settings, and the account may have `readonly = 1`. A
/// query that reaches one of the account's limits fails, and never gives a part of its result.
///
/// | The column | Reads into |
/// |---|---|
/// | An integer | Any integer type that holds the value, a float, or a `String`. `bool` takes 0 and 1. |
/// | `Decimal` | `rust_decimal::Decimal`, `BigDecimal`, a float or a `String`; an integer, if the value is whole |
/// | `String`, `Enum` | Any type that serde reads from a string, and an enum's variant that has no fields |
/// | `Date`, `DateTime`, `DateTime64` | The types of `chrono`, `jiff` and `time`, `SystemTime`, or RFC 3339 text. A time is in UTC. |
/// | `DateTime64` | Also an integer, which gets the column's own unit, as `UnixMillis` and the like store it; or a float, which gets seconds |
/// | `Nullable` | An `Option`; the inner type, if no row is NULL |
/// | `Array`, `Map`, `Tuple` | Lists, sets, maps, tuples and structs |
/// | `JSON`, `Variant` and other types that no view has | Nothing: select `toString` of the value |
///
/// Serde does not tell a reader everything about a type:
///
/// - A view has only the name of an enum's variant. Read a variant that has fields into a `String`, or into an enum of
///   names. In an internally tagged enum, serde gives such fields their defaults if all of them have one.
/// - An adapter of `chrono`, such as `ts_seconds`, gets a time in its own unit. Other adapters ask for an integer and
///   do not name its unit, so use those only on a column of that unit.
/// - A type of your own that reads text gets a timestamp as RFC 3339 text in UTC, and a `UUID` with hyphens.
/// - Inside `#[serde(flatten)]` or an untagged enum, a timestamp comes as RFC 3339 text, an integer has at most 64
///   bits, and an error does not name the column.
///
/// ```no_run
/// #[derive(serde::Deserialize)]
/// struct Total {
///     customer: String,
///     cents: u64,
/// }
///
/// # async fn run(client: clickhouse_sink::clickhouse::Client) -> clickhouse_sink::Result<()> {
/// let sql = "SELECT customer, sum(total_cents) AS cents FROM analytics.sales_order_state_flat GROUP BY customer";
/// let totals: Vec<Total> = clickhouse_sink::fetch_all(client.query(sql)).await?;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// [`ErrorKind::Decode`], which names the column, if a row does not fit `T`. Otherwise the error of the server or the
/// network, also if it comes after some rows. A query that fails is not retried.
pub async fn fetch_all<T: DeserializeOwned>(query: Query) -> Result<Vec<T>> {
    let (mut rows, mut all) = (fetch(query).await?, Vec::new());
    while let Some(row) = rows.next().await? {
        all.push(row);
    }
    Ok(all)
}

/// Like [`fetch_all`], but gives one row at a time, in memory that does not grow with the result.
///
/// ```no_run
/// # async fn run(client: clickhouse_sink::clickhouse::Client) -> clickhouse_sink::Result<()> {
/// let query = client.query("SELECT aggregate_id, total_cents FROM analytics.sales_order_history_flat");
/// let mut rows = clickhouse_sink::fetch::<(String, u64)>(query).await?;
/// while let Some((id, cents)) = rows.next().await? {
///     println!("{id}: {cents}");
/// }
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// If the query fails before its first rows, or has a column of a type that cannot be read.
pub async fn fetch<T: DeserializeOwned>(query: Query) -> Result<Rows<T>> {
    let query = NO_PARTIAL_RESULT.iter().fold(query, |query, (name, value)| query.with_setting(*name, *value));
    match Rows::start(query.clone()).await? {
        Ok(rows) => Ok(rows),
        Err(unreadable) => Rows::start(query.with_setting(BINARY_TYPES, "0")).await.unwrap_or(Err(unreadable)),
    }
}

fn no_result() -> Error {
    let message = format!(
        "the reply is not a result: give a `SELECT` without a `FORMAT` clause, check that the client's URL is the \
         server's HTTP interface, and turn `{BINARY_TYPES}` off in the profile of a read-only account"
    );
    Error::new(ErrorKind::Decode, message)
}

/// The rows of a query, from [`fetch`].
#[must_use]
pub struct Rows<T> {
    reply: Reply,
    columns: Columns,
    count: u64,
    failure: Option<Error>,
    row: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Rows<T> {
    /// The inner error is for a header that cannot be read.
    async fn start(query: Query) -> Result<Result<Self>> {
        let mut reply = Reply::of(query)?;
        while reply.bytes().len() < MAX_HEADER && reply.receive().await? {
            let mut rest = reply.bytes();
            if let Some(header) = take_header(&mut rest) {
                reply.advance(reply.bytes().len() - rest.len());
                let rows = |columns| Self { reply, columns, count: 0, failure: None, row: PhantomData };
                return Ok(Columns::new::<T>(header).map(rows));
            }
        }
        match reply.error_in_place_of_row() {
            Some(error) => Err(error),
            // The statement may have changed something, and must not run again.
            None if reply.bytes().is_empty() => Err(no_result()),
            None => Ok(Err(no_result())),
        }
    }

    /// The next row, or `None` once the whole result was read.
    ///
    /// # Errors
    ///
    /// As for [`fetch_all`]. Each later call gives the same error, so a failure never looks like the end.
    pub async fn next(&mut self) -> Result<Option<T>> {
        if let Some(error) = &self.failure {
            return Err(error.clone());
        }
        self.read().await.inspect_err(|error| self.failure = Some(error.clone()))
    }

    async fn read(&mut self) -> Result<Option<T>> {
        loop {
            if let Some(error) = self.reply.error_in_place_of_row() {
                return Err(error);
            }
            let bytes = self.reply.bytes();
            let mut rest = bytes;
            if !bytes.is_empty() && self.columns.skip_row(&mut rest).is_some() {
                self.count += 1;
                let row = self.columns.read(bytes, self.count)?;
                self.reply.advance(bytes.len() - rest.len());
                return Ok(Some(row));
            }
            if !self.reply.receive().await? {
                return if self.reply.bytes().is_empty() { Ok(None) } else { Err(self.reply.cut_short()) };
            }
        }
    }
}

impl<T> fmt::Debug for Rows<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").field("read", &self.count).finish_non_exhaustive()
    }
}
