//! What followers and starts cost a server that has other work to do. It reads `/proc`.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clickhouse_sink::{Commit, FollowOptions, Page, Sink, SinkOptions, SinkSchema, Source};
use test_server::{Config, Database, Proxy, Server};
use tokio::time::{interval, sleep};

use crate::eventful::Eventful;
use crate::measure::{Goal, cpu_time, medians, report};
use crate::orders::{Change, Order};

const MINUTE: Duration = Duration::from_secs(60);

/// An event store in memory.
#[derive(Clone, Default)]
pub struct Journal(Arc<Mutex<Vec<Commit<Order>>>>);

impl Journal {
    fn append(&self) {
        let mut commits = self.0.lock().unwrap();
        let number = commits.len() as u64;
        commits.push(Change::random(number).commit());
    }
}

impl Source<Order> for Journal {
    type Error = std::num::ParseIntError;

    async fn read(&mut self, after: Option<&str>) -> Result<Page<Order>, Self::Error> {
        let commits = self.0.lock().unwrap();
        Ok(Page::last(commits[after.map_or(Ok(0), str::parse)?..].to_vec(), commits.len().to_string()))
    }
}

async fn server_cpu(server: &Server, work: impl Future) -> Duration {
    let before = cpu_time(server.id());
    work.await;
    cpu_time(server.id()) - before
}

pub async fn idle_followers() {
    let (server, journal) = (Server::start(&Config::default()), Journal::default());
    let (proxy, requests, mut followers) = (Proxy::start(&server).await, Arc::new(AtomicU64::new(0)), Vec::new());
    journal.append();
    for db in [(); 50].map(|()| Database::on(&server)) {
        let sink = Sink::connect(proxy.client(), SinkOptions::new(db.name())).await.unwrap();
        let follower = sink.follow(journal.clone(), FollowOptions::new("orders")).unwrap();
        follower.caught_up().await.unwrap();
        followers.push(follower);
    }
    sleep(MINUTE * 2 / 3).await;
    let counter = Arc::clone(&requests);
    proxy.decide(move |_| {
        counter.fetch_add(1, Ordering::Relaxed);
        None
    });
    let with = server_cpu(&server, sleep(MINUTE * 3)).await / 3;
    let rate = requests.load(Ordering::Relaxed) as f64 / 180.0;
    for follower in followers {
        follower.shutdown().await.unwrap();
    }
    let without = server_cpu(&server, sleep(MINUTE / 2)).await * 2;
    println!("50 idle followers, each of its own sink, send {rate:.1} queries a second");
    report("the server's CPU time with them / the time that passed", with, MINUTE, Goal::AtMost(0.065));
    report("the server's CPU time without them / the time that passed", without, MINUTE, Goal::None);
}

pub async fn wake_ups() {
    let server = Server::start(&Config::default());
    let [polled, woken] = medians(3, async |side| {
        let (db, journal) = (Database::on(&server), Journal::default());
        let sink = Sink::connect(db.client(), SinkOptions::new(db.name())).await.unwrap();
        let follower = sink.follow(journal.clone(), FollowOptions::new("orders")).unwrap();
        follower.caught_up().await.unwrap();
        let commands = async {
            let mut ticks = interval(Duration::from_millis(20));
            for _ in 0..750 {
                ticks.tick().await;
                journal.append();
                if side == 1 {
                    follower.wake();
                }
            }
        };
        let cpu = server_cpu(&server, commands).await;
        follower.shutdown().await.unwrap();
        db.query("DROP DATABASE $db SYNC").await;
        cpu
    })
    .await;
    println!("The server's CPU time for 15 seconds of 50 commands a second");
    report("with `wake` after each command / with polling alone", woken, polled, Goal::AtMost(2.0));
}

/// If the 50th aggregate starts as cheaply as the first, the cost of a first start grows in proportion.
pub async fn first_start() {
    let servers = [(); 2].map(|()| Server::start(&Config::default()));
    let databases = servers.each_ref().map(Database::on);
    let schema = SinkSchema::of::<Eventful>(&SinkOptions::new(databases[0].name())).unwrap();
    Sink::<Eventful>::connect(databases[0].client(), schema.options().clone()).await.unwrap();
    let creates = "SELECT create_table_query FROM system.tables WHERE database = '$db' ORDER BY engine LIKE '%View'";
    let creates = databases[0].query(creates).await.replace(databases[0].name(), "$db");
    databases[1].query("CREATE DATABASE $db").await;
    for other in 1..50 {
        for create in creates.replace("eventful", &format!("other{other}")).lines() {
            databases[1].query(create).await;
        }
    }
    let [first, fiftieth] = medians(5, async |side| {
        let db = &databases[side];
        for object in schema.expected().iter().rev() {
            db.query(&format!("DROP TABLE IF EXISTS $db.{} SYNC", object.name)).await;
        }
        let connect = async { Sink::<Eventful>::connect(db.client(), SinkOptions::new(db.name())).await.unwrap() };
        server_cpu(&servers[side], connect).await
    })
    .await;
    println!("The server's CPU time for the first start of an aggregate with 30 event views");
    report("on a server with 49 such aggregates / on an empty server", fiftieth, first, Goal::AtMost(1.5));
}
