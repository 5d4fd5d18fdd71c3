//! Tests that need a proxy, a restart, an account or a cluster, and so always run on embedded servers. Only a test that
//! kills its server has one to itself.

mod accounts;
mod chaos;
mod clusters;
mod faults;
mod following;
mod recovery;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use clickhouse_sink::{Commit, Sink, SinkOptions};
use test_server::{Config, Database, Fault, Proxy, Server};

use crate::support::*;

const BUSY: Fault = Fault::Answer(503, "<html><title>503 Service Unavailable</title></html>");
/// An error of ClickHouse's that no retry helps with.
const REFUSED: Fault = Fault::Answer(403, "Code: 497. DB::Exception: app: Not enough privileges. (ACCESS_DENIED)");

/// A database behind a proxy.
struct Proxied {
    db: Database,
    proxy: Proxy,
    own_server: Option<Server>,
}

impl Proxied {
    /// On the shared server.
    async fn start() -> Self {
        Self { db: Database::embedded(), proxy: Proxy::start(Server::shared()).await, own_server: None }
    }

    /// On a server that the test may kill.
    async fn start_own_server() -> Self {
        let server = Server::start(&Config::default());
        Self { db: Database::on(&server), proxy: Proxy::start(&server).await, own_server: Some(server) }
    }

    /// A sink that goes through the proxy. Merges are off, so that duplicates show.
    async fn sink(&self, configure: impl FnOnce(SinkOptions) -> SinkOptions) -> Sink<Order> {
        let sink = Sink::connect(self.proxy.client(), configure(options(&self.db))).await.unwrap();
        stop_merges(&self.db).await;
        sink
    }

    fn kill(&mut self) {
        self.own_server.as_mut().unwrap().kill();
    }

    /// `kill -9`, and a start on the same data, with merges off.
    async fn restart(&mut self) {
        self.restart_and(stop_merges).await;
    }

    /// `kill -9`, and a start on the same data. `prepare` runs before the proxy reaches the server again.
    async fn restart_and(&mut self, prepare: impl AsyncFnOnce(&Database)) {
        let server = self.own_server.as_mut().unwrap();
        server.restart();
        self.db.move_to(server);
        prepare(&self.db).await;
        self.proxy.move_to(server);
    }
}

/// Writes the commits as one insert whose reply is lost. No retry reaches the server until `meanwhile` has run.
async fn write_with_late_retry(proxy: &Proxy, sink: &Sink<Order>, commits: &[Commit<Order>], meanwhile: impl Future) {
    let (is_held, mut first) = (Arc::new(AtomicBool::new(true)), Some(Fault::LostReply));
    let holds = Arc::clone(&is_held);
    proxy.decide(move |request| {
        (request.is_insert() && holds.load(Ordering::Relaxed)).then(|| first.take().unwrap_or(BUSY))
    });
    let an_attempt_fails = async || {
        let retries = sink.stats().retries;
        eventually("an attempt fails", async || sink.stats().retries > retries).await;
    };
    let release = async {
        an_attempt_fails().await;
        meanwhile.await;
        // An attempt that is under way may have looked at the tables before `meanwhile` changed them.
        an_attempt_fails().await;
        is_held.store(false, Ordering::Relaxed);
    };
    tokio::join!(release, sink.write(commits)).1.unwrap();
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
