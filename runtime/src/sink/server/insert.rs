//! The request that inserts one block.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use clickhouse::error::{Error as ClientError, Result as ClientResult};
use clickhouse::insert_formatted::InsertFormatted;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::connection::{Connection, Extent};
use super::failure::{NO_SUCH_COLUMN, classify};
use super::settings;
use crate::error::{Error, ErrorKind, Result};
use crate::sink::block::native::Block;
use crate::sink::lock::lock;
use crate::sql::writer::literal;

/// An insert is sent in pieces of this size, so that the server reads one while the client compresses the next.
const PIECE_BYTES: usize = 64 << 10;
/// The last piece has up to this size, so that it is still long once compressed.
const LAST_PIECE_BYTES: usize = 1 << 20;

/// How long inserts rely on the list of the table's columns.
const COLUMNS_KEPT: Duration = Duration::from_secs(60);

impl Connection {
    /// Sends one insert. `take_block` gives its rows, and is called again if the insert goes to another replica.
    pub(crate) async fn insert(
        &self,
        take_block: impl Fn() -> Block,
        token: &str,
        repeats_aggregates: bool,
    ) -> Result<()> {
        let (schema, stored) = (&self.schema, self.stored_columns().await?);
        let mut client = self.client_with(settings::INSERT).await?;
        client.set_setting(settings::TOKEN, token);
        for (name, value) in settings::for_speed(repeats_aggregates) {
            if client.get_setting(name).is_none() {
                client.set_setting(name, value);
            }
        }
        for (name, value) in if self.format().precomputed.has_columns() { settings::PRECOMPUTED } else { &[] } {
            client.set_setting(*name, *value);
        }
        if let [role] = &self.server_facts().await?.roles[..] {
            client.set_setting("role", role);
        }
        let (table, columns) = (schema.qualified(schema.target()), schema.table_kinds()[0].column_list());
        let send = || async {
            let block = take_block();
            let stored = String::from_iter(block.stored.intersection(&stored).flat_map(|name| [", ", name]));
            // Proxies limit the length of a URL. The server goes on reading the statement in the body, so the list of
            // columns goes there.
            let request = self.for_one_request(&client).insert_formatted_with(format!("INSERT INTO {table}"));
            let list = Bytes::from(format!("({columns}{stored}) FORMAT Native\n"));
            send_without_stalls(request, list.chain(block.bytes)).await
        };
        let reply = self.load_balancer.fail_over(|| async { send().await.map_err(classify) });
        match self.within(Extent::SomeRows, reply).await {
            Err(error) if error.code() == Some(NO_SUCH_COLUMN) && !stored.is_empty() => {
                *lock(&self.stored_columns) = Some((Instant::now(), Arc::default()));
                Err(Error::new(ErrorKind::Unavailable, format!("a stored column may have been dropped: {error}")))
            }
            outcome => outcome,
        }
    }

    /// The stored columns that an insert may name. A writer cannot count on its own, which an operator may drop once a
    /// newer writer has replaced the views.
    async fn stored_columns(&self) -> Result<Arc<HashSet<String>>> {
        match &*lock(&self.stored_columns) {
            _ if !self.format().precomputed.has_columns() => return Ok(Arc::default()),
            Some((asked_at, names)) if asked_at.elapsed() < COLUMNS_KEPT => return Ok(Arc::clone(names)),
            _ => {}
        }
        let sql = format!(
            "SELECT name FROM system.columns WHERE database = {} AND table = {}",
            literal(self.schema.database()),
            literal(self.schema.target())
        );
        let names = self.query::<[String; 1]>(Extent::Schema, &sql).await?.into_iter().flatten().collect();
        Ok(Arc::clone(&lock(&self.stored_columns).insert((Instant::now(), Arc::new(names))).1))
    }
}

/// The official client leaves Nagle's algorithm on, so TCP holds a request's short last write back for 40 ms. So the
/// last piece is long. And the pieces are handed over in a task, where the client's own tasks start only once that task
/// waits: a small insert then leaves in one write, with its headers.
async fn send_without_stalls(mut request: InsertFormatted, mut body: impl Buf + Send + 'static) -> ClientResult<()> {
    let send = async move {
        while body.has_remaining() {
            let bytes = if body.remaining() <= LAST_PIECE_BYTES { body.remaining() } else { PIECE_BYTES };
            request.send(body.copy_to_bytes(bytes)).await?;
        }
        drop(body);
        request.end().await
    };
    let mut task = JoinSet::from_iter([send.in_current_span()]);
    let outcome = task.join_next().await.expect("the set has one task");
    outcome.unwrap_or_else(|ended| Err(ClientError::Network(ended.into())))
}
