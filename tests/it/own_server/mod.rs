//! Tests that break, restart or configure their server, and so always start an embedded one.

mod accounts;
mod chaos;
mod clusters;
mod faults;
mod following;
mod recovery;

use test_server::{Config, Database, Proxy, Server};

use crate::support::*;
use clickhouse_sink::{Sink, SinkOptions};

/// A server of its own behind a proxy.
struct ProxiedServer {
    db: Database,
    proxy: Proxy,
    server: Server,
}

impl ProxiedServer {
    async fn start() -> Self {
        let server = Server::start(&Config::default());
        Self { db: Database::on(&server), proxy: Proxy::start(&server).await, server }
    }

    /// A sink that goes through the proxy. Merges are off, so that duplicates show.
    async fn sink(&self, configure: impl FnOnce(SinkOptions) -> SinkOptions) -> Sink<Order> {
        let sink = Sink::connect(self.proxy.client(), configure(options(&self.db))).await.unwrap();
        stop_merges(&self.db).await;
        sink
    }

    /// `kill -9`, and a start on the same data.
    async fn restart(&mut self) {
        self.server.restart();
        self.db.move_to(&self.server);
        stop_merges(&self.db).await;
        self.proxy.move_to(&self.server);
    }

    /// The same, with merges left on.
    fn restart_server(&mut self) {
        self.server.restart();
        self.db.move_to(&self.server);
        self.proxy.move_to(&self.server);
    }
}

/// Leaves a table as a crash between recording a token and storing its rows does.
async fn lose_rows(db: &Database, table: &str, condition: &str) {
    let table = format!("$db.sales_order_{table}");
    db.query(&format!("SYSTEM START MERGES {table}")).await;
    db.query(&format!("DELETE FROM {table} WHERE {condition}")).await;
    db.query(&format!("SYSTEM STOP MERGES {table}")).await;
}
