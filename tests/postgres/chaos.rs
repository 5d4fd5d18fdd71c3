//! Concurrent writers, while the follower's process and both servers are killed.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clickhouse_sink::postgres::sqlx::{self, PgPool};
use clickhouse_sink::{Sink, SinkOptions};
use fastrand::Rng;
use test_server::{Config, Database, Proxy, Server};
use tokio::task::{JoinSet, block_in_place};
use tokio::time::sleep;

use crate::support::{Store, eventually, try_book};

/// Takes its id early and its version late, so that versions commit out of the order of their transactions' ids.
async fn command(pool: &PgPool, rng: &mut Rng) -> sqlx::Result<()> {
    let mut transaction = pool.begin().await?;
    sqlx::query("SELECT txid_current()").execute(&mut *transaction).await?;
    sleep(Duration::from_millis(rng.u64(..40))).await;
    let account = rng.u8(..40);
    let (stream, first_version) = (account.to_string(), i32::from(account % 2));
    let last = sqlx::query_scalar::<_, Option<i32>>("SELECT max(seq) FROM events WHERE stream = $1").bind(&stream);
    let next = last.fetch_one(&mut *transaction).await?.map_or(first_version, |last| last + 1);
    for version in next..next + rng.i32(1..3) {
        try_book(&mut *transaction, &stream, version, rng.i64(-1000..1000)).await?;
    }
    sleep(Duration::from_millis(rng.u64(..20))).await;
    if rng.u8(..10) == 0 { transaction.rollback().await } else { transaction.commit().await }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_views_equal_a_fold_of_the_store_whatever_is_killed() {
    let seed = std::env::var("FAULT_SEED").map_or(1, |seed| seed.parse().unwrap());
    let rounds = if std::env::var_os("FULL_LENGTH").is_some() { 12 } else { 2 };
    let (store, mut server, mut rng) = (Store::new(), Server::start(&Config::default()), Rng::with_seed(seed));
    let (proxy, mut db) = (Proxy::start(&server).await, Database::on(&server));
    let sink = Sink::connect(proxy.client(), SinkOptions::new(db.name())).await.unwrap();
    let arguments = [store.postgres.url(), proxy.url(), db.name().to_owned()];
    let start = || Command::new(env!("CARGO_BIN_EXE_follow-accounts")).args(&arguments).stdin(Stdio::piped()).spawn();
    let mut follower = start().unwrap();

    let is_over = Arc::new(AtomicBool::new(false));
    let write = |(pool, is_over, mut rng): (PgPool, Arc<AtomicBool>, Rng)| async move {
        while !is_over.load(Ordering::Relaxed) {
            let _lost_a_race_or_the_server = command(&pool, &mut rng).await;
        }
    };
    let writers = JoinSet::from_iter((0..6).map(|_| write((store.pool.clone(), Arc::clone(&is_over), rng.fork()))));
    for _ in 0..rounds {
        let mut victims = ["follower", "postgres", "clickhouse"];
        rng.shuffle(&mut victims);
        for victim in victims {
            let sql = "SELECT count() FROM $db.bank_account_events FINAL";
            let before = db.query(sql).await;
            eventually("the follower gets further", async || db.query(sql).await != before).await;
            sleep(Duration::from_millis(rng.u64(..500))).await;
            block_in_place(|| match victim {
                "postgres" => store.postgres.restart(),
                "clickhouse" => server.restart(),
                _ => follower = follower.kill().and_then(|()| follower.wait()).and_then(|_| start()).unwrap(),
            });
            proxy.move_to(&server);
            db.move_to(&server);
            if victim == "follower" {
                // Its `connect` needs the server.
                let seen = "SELECT max(seen_at) FROM $db.bank_account_followers";
                let before = db.query(seen).await;
                eventually("the follower is back", async || db.query(seen).await != before).await;
            }
        }
        let found = sink.verify(store.table().source()).await.unwrap();
        assert!(found.is_intact(), "beside the writers: {found}");
    }
    is_over.store(true, Ordering::Relaxed);
    writers.join_all().await;

    drop(follower.stdin.take());
    assert!(block_in_place(|| follower.wait()).unwrap().success());
    store.assert_copied(&db, &sink).await;
    let inversions = "SELECT count(*) > 0 FROM events one JOIN events other USING (stream) \
                      WHERE one.seq < other.seq AND one.sink_xid > other.sink_xid";
    assert_eq!(store.postgres.psql(inversions), "t");
}
