//! The peak memory of a process with a batcher or a follower at its defaults. It reads Linux's `/proc`.

use std::convert::Infallible;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use clickhouse_sink::{BatchOptions, DdlMode, Page, Sink, SinkOptions, Source};
use test_server::{Config, Server};

use crate::orders::{Change, Order};
use crate::write::through_follower;

pub fn run() {
    let mut server = Server::start(&Config::default());
    let url = format!("http://{}", server.address());
    let peak = |mode: &str, commits: &str| {
        let child = Command::new(env::current_exe().unwrap()).args([mode, &url, commits]).output().unwrap();
        assert!(child.status.success(), "{}", String::from_utf8_lossy(&child.stderr));
        String::from_utf8(child.stdout).unwrap()
    };
    println!("Peak memory of a process (goal: under 100 MB)");
    println!("  one commit: {}", peak("batcher", "1"));
    for mode in ["batcher", "follower"] {
        println!("  a {mode}, 200,000 commits: {}", peak(mode, "200000"));
        println!("  a {mode}, 2,000,000 commits: {}", peak(mode, "2000000"));
    }
    println!("  a batcher, 200,000 commits of 120 months at once: {}", peak("back_fill", "200000"));
    server.kill();
    println!("  a batcher, pushing for ten seconds with the server down: {}", peak("batcher", "endless"));
}

/// A store of this many commits, which keeps none of them.
struct Generated(u64);

impl Source<Order> for Generated {
    type Error = Infallible;

    async fn read(&mut self, after: Option<&str>) -> Result<Page<Order>, Infallible> {
        let start = after.map_or(0, |position| position.parse().unwrap());
        let end = self.0.min(start + 1000);
        Ok(Page::new((start..end).map(|number| Change::random(number).commit()).collect(), end.to_string()))
    }
}

/// Whether this process was started by [`run`].
pub async fn run_as_child() -> bool {
    let arguments: Vec<_> = env::args().collect();
    let [_, mode @ ("batcher" | "back_fill" | "follower"), url, commits] =
        Vec::from_iter(arguments.iter().map(String::as_str))[..]
    else {
        return false;
    };
    let commits = commits.parse::<u64>().ok();
    let options = SinkOptions::new(format!("{mode}_{}", commits.unwrap_or(0))).ddl(if commits.is_some() {
        DdlMode::Auto
    } else {
        DdlMode::None
    });
    let sink = Sink::connect(clickhouse::Client::default().with_url(url), options).await.unwrap();
    // In a task, which moves between threads as an application's does. That takes more memory than one thread.
    let feed = tokio::spawn(feed(sink.clone(), mode.to_owned(), commits.unwrap_or(u64::MAX)));
    let limit = if commits.is_some() { Duration::MAX } else { Duration::from_secs(10) };
    assert_eq!(tokio::time::timeout(limit, feed).await.map(Result::unwrap).is_ok(), commits.is_some());
    assert_eq!(sink.stats().commits, commits.unwrap_or(0));

    print_peak();
    true
}

pub fn print_peak() {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")?.trim().parse::<f64>().ok());
    print!("{}", kibibytes.map_or("not known on this system".to_owned(), |size| format!("{:.0} MB", size * 1024e-6)));
}

async fn feed(sink: Sink<Order>, mode: String, commits: u64) {
    if mode == "follower" {
        return through_follower(&sink, Generated(commits)).await;
    }
    let batcher = sink.batcher(BatchOptions::new()).unwrap();
    let (mut lane, months) = (batcher.lane(), if mode == "back_fill" { 120 } else { 1 });
    for number in 0..commits {
        drop(lane.send(Change::in_one_of_months(number, months).commit()).await.unwrap());
    }
    batcher.shutdown().await.unwrap();
}
