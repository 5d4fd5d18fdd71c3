//! The two replicas, their load balancer, and the ways to break them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clickhouse_sink::{FollowOptions, Follower, Sink, SinkOptions, Topology};
use test_server::{Database, Proxy, eventually};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::store::{Account, FOLD, Store};
use crate::cluster::{Running, replicas};

const PATIENCE: Duration = Duration::from_secs(120);

const CREATE_DATABASE: &str = "CREATE DATABASE $db ENGINE = Replicated('/database', '{shard}', '{replica}')";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ddl {
    OnCluster,
    ReplicatedDatabase,
}

pub struct Pair {
    pub running: Running<2>,
    pub databases: [Database; 2],
    pub balancer: Proxy,
    /// An account that the checks of the views leave out.
    pub ignored_account: Option<usize>,
    ddl: Ddl,
    /// Each replica's name in ZooKeeper.
    names: [String; 2],
    /// The replica that is stopped or empty.
    broken: Option<usize>,
    /// The task that stalls fetches, and its signal to end.
    stall: Option<(JoinHandle<()>, Arc<AtomicBool>)>,
}

impl Pair {
    pub async fn start(ddl: Ddl) -> Self {
        assert_ne!(test_server::engine_version(), "26.11", "this build leaves replicated tables read-only");
        let (running, databases) = replicas::<2>("{uuid}/{shard}").await;
        let mut names = [const { String::new() }; 2];
        for (db, name) in databases.iter().zip(&mut names) {
            *name = db.query("SELECT getMacro('replica')").await;
            if ddl == Ddl::ReplicatedDatabase {
                db.query(CREATE_DATABASE).await;
            }
        }
        let balancer = Proxy::start(&running.servers[0]).await;
        balancer.balance(&running.servers);
        Self { running, databases, balancer, ignored_account: None, ddl, names, broken: None, stall: None }
    }

    pub fn options(&self) -> SinkOptions {
        let topology = Topology::replicated();
        SinkOptions::new("analytics").topology(if self.ddl == Ddl::OnCluster {
            topology.on_cluster("main")
        } else {
            topology
        })
    }

    pub async fn connect(&self) -> Sink<Account> {
        Sink::connect(self.balancer.client(), self.options()).await.unwrap()
    }

    /// Stalls the replica's fetches until [`resume_fetches`](Self::resume_fetches), also those of new tables.
    pub async fn stall_fetches(&mut self, replica: usize) {
        let client = self.databases[replica].client();
        let stall = move || client.query("SYSTEM STOP FETCHES").execute();
        stall().await.unwrap();
        let has_ended = Arc::new(AtomicBool::new(false));
        let signal = Arc::clone(&has_ended);
        let task = tokio::spawn(async move {
            while !has_ended.load(Ordering::Relaxed) {
                let _ = stall().await;
                sleep(Duration::from_millis(50)).await;
            }
        });
        self.stall = Some((task, signal));
    }

    pub async fn resume_fetches(&mut self, replica: usize) {
        if let Some((task, signal)) = self.stall.take() {
            signal.store(true, Ordering::Relaxed);
            task.await.unwrap();
        }
        self.databases[replica].query("SYSTEM START FETCHES").await;
    }

    pub fn stop(&mut self, replica: usize) {
        self.running.servers[replica].kill();
        self.broken = Some(replica);
    }

    pub fn restart(&mut self, replica: usize) {
        tokio::task::block_in_place(|| self.running.servers[replica].restart());
        self.databases[replica].move_to(&self.running.servers[replica]);
        self.balancer.balance(&self.running.servers);
        self.broken = None;
    }

    /// The replica comes back with an empty disk.
    pub fn wipe(&mut self, replica: usize) {
        self.running.servers[replica].wipe();
        self.restart(replica);
        self.broken = Some(replica);
    }

    /// What an operator does about an empty replica.
    pub async fn rejoin(&mut self, replica: usize, sink: &Sink<Account>) {
        let (empty, other, name) = (&self.databases[replica], &self.databases[1 - replica], &self.names[replica]);
        let mut statements = vec![(other, format!("SYSTEM DROP REPLICA '{name}'"))];
        if self.ddl == Ddl::ReplicatedDatabase {
            statements.push((other, format!("SYSTEM DROP DATABASE REPLICA '1|{name}' FROM DATABASE $db")));
            statements.push((empty, CREATE_DATABASE.to_owned()));
        }
        for (db, sql) in statements {
            // ZooKeeper takes the replica for active until its session has expired.
            eventually(&sql, async || db.try_query(&sql, "TSV").await.is_ok()).await;
        }
        let has_views = async || sink.check().await.is_ok() && empty.try_query(FOLD, "TSV").await.is_ok();
        eventually("the replica has its views", has_views).await;
        self.broken = None;
    }

    /// The views of each sound replica must equal a fold of the store.
    pub async fn assert_views(&self, store: &Store, when: &str) {
        let ignored = self.ignored_account.map_or_else(String::new, |account| account.to_string());
        let sql = FOLD.replace("''", &format!("'{ignored}'"));
        for replica in (0..2).filter(|&replica| Some(replica) != self.broken) {
            assert_eq!(self.databases[replica].query(&sql).await, store.fold(), "on replica {replica}, {when}");
        }
    }

    /// `caught_up` must return, and must be true.
    pub async fn assert_catches_up(&self, follower: &Follower, store: &Store, when: &str) {
        let Ok(outcome) = timeout(PATIENCE, follower.caught_up()).await else {
            self.print_replication().await;
            panic!("not caught up {when}: {:?}", follower.status());
        };
        outcome.unwrap();
        self.assert_views(store, when).await;
    }

    async fn print_replication(&self) {
        for (replica, db) in self.databases.iter().enumerate() {
            for sql in [
                "SELECT table, is_readonly, queue_size, active_replicas, zookeeper_exception FROM system.replicas",
                "SELECT table, type, new_part_name, postpone_reason, last_exception FROM system.replication_queue",
                "SELECT table, groupArray((name, rows)) FROM system.parts WHERE active GROUP BY table",
            ] {
                let answer = db.try_query(sql, "TSV").await.unwrap_or_else(|error| error.to_string());
                println!("replica {replica}: {sql}\n{answer}");
            }
        }
    }
}

pub fn follow(sink: &Sink<Account>, store: &Store) -> Follower {
    sink.follow(store.clone(), FollowOptions::new("accounts").generation(store.generation)).unwrap()
}

pub async fn await_lag(follower: &Follower) {
    let lags = async || follower.status().last_error.is_some_and(|error| error.to_string().contains("a replica lacks"));
    eventually("the lag shows", lags).await;
}
