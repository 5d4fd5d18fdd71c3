//! What a load costs the server afterwards: merges, queries, disk space, a retry and a catch-up. It reads `/proc`.

use std::process;
use std::time::UNIX_EPOCH;

use clickhouse_sink::{Commit, Sink, SinkOptions};
use test_server::{Config, Database, Fault, Proxy, Server};

use crate::baseline::{self, ReadyRow};
use crate::measure::{Goal, cpu_time, medians, report, timed};
use crate::orders::{Change, Order};
use crate::write::{COMMITS, through_batcher};

const TABLES: [&str; 3] = ["$db.shop_plain_state_events", "$db.shop_plain_state", "$db.shop_plain_events"];
const QUERY: &str = "SELECT status, sum(total_cents) FROM $db.shop_plain_state_flat GROUP BY ALL ORDER BY ALL";

#[derive(serde::Serialize, clickhouse_sink::ClickHouseSink)]
#[sink(context = "shop", aggregate = "plain")]
struct Small {
    total_cents: u64,
}

pub async fn run() {
    let server = Server::start(&Config::default());
    let many = Change::many(COMMITS as u64);
    println!("The server's work for {COMMITS} commits, through the batcher / through the bare client");
    for (what, changes) in [("one commit", &many), ("200 commits", &Change::on_aggregates(COMMITS as u64, 1000))] {
        after_a_load(&server, &format!("with {what} an aggregate"), changes).await;
    }
    disk_space(&server, &many).await;
}

async fn after_a_load(server: &Server, what: &str, changes: &[Change]) {
    let db = Database::on(server);
    let sink = Sink::connect(db.client(), SinkOptions::new(db.name())).await.unwrap();
    let (client, rows) = (baseline::bare(&db.client(), db.name()), Vec::from_iter(changes.iter().map(ReadyRow::of)));
    let [our_cpu, bare_cpu, our_query, bare_query] = medians(7, async |side| {
        for_each_table(&db, "TRUNCATE TABLE {} SYNC").await;
        let before = cpu_time(server.id());
        if side % 2 == 0 {
            through_batcher(&sink, changes).await
        } else {
            baseline::insert(&client, &rows).await
        }
        if side >= 2 {
            return timed(db.query(QUERY)).await;
        }
        for_each_table(&db, "OPTIMIZE TABLE {} FINAL").await;
        cpu_time(server.id()) - before
    })
    .await;
    report(&format!("CPU until all is merged, {what}"), our_cpu, bare_cpu, Goal::None);
    report(&format!("a flat query straight after, {what}"), our_query, bare_query, Goal::None);
}

/// With the default codec, and with the manual's recipe.
async fn disk_space(server: &Server, changes: &[Change]) {
    let databases = [(); 2].map(|()| Database::on(server));
    let mut sinks = Vec::new();
    for db in &databases {
        sinks.push(Sink::connect(db.client(), SinkOptions::new(db.name())).await.unwrap());
    }
    let recipe = include_str!("../../docs/performance.md").split("```sql").nth(1).unwrap().split("```").next().unwrap();
    for sql in recipe.split(';') {
        databases[1].query(&sql.replace("analytics.sales_order", "$db.shop_plain")).await;
    }
    let [default_write, zstd_write] = medians(7, async |side| {
        for_each_table(&databases[side], "TRUNCATE TABLE {} SYNC").await;
        timed(through_batcher(&sinks[side], changes)).await
    })
    .await;

    println!("Disk space, merged");
    for (db, codec) in databases.iter().zip(["the default codec", "ZSTD"]) {
        for_each_table(db, "OPTIMIZE TABLE {} FINAL").await;
        let sizes = format!(
            "SELECT table || ' ' || toString(round(sum(bytes_on_disk) / {COMMITS})) FROM system.parts \
             WHERE database = '$db' AND active GROUP BY table ORDER BY table"
        );
        println!("  bytes a commit with {codec}: {}", db.query(&sizes).await.replace('\n', ", "));
    }
    let [default_query, zstd_query] = medians(9, async |side| timed(databases[side].query(QUERY)).await).await;
    report("the batcher's time, ZSTD / the default codec", zstd_write, default_write, Goal::None);
    report("a flat query's time, ZSTD / the default codec", zstd_query, default_query, Goal::None);
}

pub async fn catch_up_memory() {
    let server = &Server::start(&Config::default());
    println!("The server's peak memory for one query of a catch-up that fills both tables");
    for commits in [100_000, 1_000_000] {
        let (db, proxy) = (Database::on(server), Proxy::start(server).await);
        let sink = Sink::<Order>::connect(db.client(), SinkOptions::new(db.name())).await.unwrap();
        through_batcher(&sink, &Change::many(commits)).await;
        db.query(&format!("OPTIMIZE TABLE {} FINAL", TABLES[0])).await;
        for table in &TABLES[1..] {
            db.query(&format!("TRUNCATE TABLE {table} SYNC")).await;
        }
        let sink = Sink::<Order>::connect(proxy.client(), SinkOptions::new(db.name())).await.unwrap();
        let time = timed(async { sink.catch_up().await.unwrap() }).await;
        let filling = proxy.take_peak_memory() / 1_000_000;
        assert!(!sink.needs_catch_up().await.unwrap());
        let looking = proxy.take_peak_memory() / 1_000_000;
        println!("  {commits} commits: {filling} MB, in {time:.1?}; `needs_catch_up` {looking} MB");
    }
}

/// The largest insert, of commits that are so small that the insert itself costs the least.
pub async fn look_up_after_a_retry() {
    let server = &Server::start(&Config::default());
    let (db, proxy) = (Database::on(server), Proxy::start(server).await);
    let sink = Sink::connect(proxy.client(), SinkOptions::new(db.name())).await.unwrap();
    let commit = |number| {
        let commit = Commit::new(format!("order-{number}"), 1, UNIX_EPOCH, &Small { total_cents: 100 })?;
        commit.event("Priced", 1, &1)?.event("Paid", 1, &())
    };
    let commits: Vec<_> = (0..65_536).map(commit).collect::<Result<_, _>>().unwrap();
    let [insert, retried] = medians(7, async |lost_replies| {
        for_each_table(&db, "TRUNCATE TABLE {} SYNC").await;
        proxy.break_inserts(vec![Fault::LostReply; lost_replies]);
        let before = cpu_time(server.id()) + cpu_time(process::id());
        sink.write(&commits).await.unwrap();
        cpu_time(server.id()) + cpu_time(process::id()) - before
    })
    .await;
    assert_eq!((sink.stats().retries, sink.stats().repairs), (8, 0));
    println!("The CPU time of server and client for one insert of 65,536 small commits");
    report("with a lost reply, a retry and its look-up / without", retried, insert, Goal::AtMost(10.0));
}

async fn for_each_table(db: &Database, sql: &str) {
    for table in TABLES {
        db.query(&sql.replace("{}", table)).await;
    }
}
