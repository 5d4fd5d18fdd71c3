//! Tests that break, restart or configure their server, and so always start an embedded one.

mod accounts;
mod chaos;
mod clusters;
mod faults;
mod following;
mod recovery;

use test_server::{Config, Database, Fault, Proxy, Server};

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

/// Of every 30 inserts, `each` lose their reply, `each` are cut off, `each` get a 503, and one stalls. Other
/// requests fail less often.
fn fail_at_random(proxy: &Proxy, seed: u64, each: u8) {
    let mut rng = fastrand::Rng::with_seed(seed);
    proxy.decide(move |request| {
        let draw = rng.u8(..if request.is_insert() { 30 } else { 200 });
        match draw / each {
            0 => Some(Fault::LostReply),
            1 => Some(Fault::CutBody(rng.f64())),
            2 => Some(Fault::Answer(503, "Service Unavailable")),
            _ => (draw == 3 * each).then_some(Fault::Stall),
        }
    });
}

/// Leaves a table as a crash between recording a token and storing its rows does.
async fn lose_rows(db: &Database, table: &str, condition: &str) {
    let table = format!("$db.sales_order_{table}");
    db.query(&format!("SYSTEM START MERGES {table}")).await;
    db.query(&format!("DELETE FROM {table} WHERE {condition}")).await;
    db.query(&format!("SYSTEM STOP MERGES {table}")).await;
}
