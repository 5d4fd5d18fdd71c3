//! The turns of a follower: a first load, an erasure, the start of a rebuild, and the end of that rebuild.

use std::error::Error;
use std::time::Duration;

use clickhouse_sink::{ClickHouseSink, Commit, FollowOptions, Page, Sink, SinkEvent, SinkField, SinkOptions, Source};
use serde::Serialize;

use crate::{Abilities, client, fetch, print_schema_and_rows, print_views, time};

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "bank", aggregate = "account", history_views, events = Booked)]
struct Account {
    balance: u64,
    #[sink(rows)]
    cards: Vec<Card>,
}

#[derive(Serialize, SinkField)]
struct Card {
    limit: u64,
}

#[derive(Serialize, SinkEvent)]
struct Booked {
    cents: u64,
}

/// The store as it is in one turn. Each page has one version of every account, and each turn adds a version.
struct Store {
    turn: u64,
}

impl Source<Account> for Store {
    type Error = Box<dyn Error + Send + Sync>;

    async fn read(&mut self, after: Option<&str>) -> Result<Page<Account>, Self::Error> {
        let version = after.map_or(Ok(0), str::parse)? + 1;
        if (self.turn, version) == (3, 3) {
            // The rebuild stays unfinished, for the next turn's writer.
            std::future::pending::<()>().await;
        }
        if version > self.turn {
            return Ok(Page::caught_up());
        }
        // The projection changes in the third turn, which is why that turn rebuilds.
        let balance = version * if self.turn < 3 { 1 } else { 100 };
        let account = Account { balance, cards: vec![Card { limit: balance }] };
        let ids = if self.turn < 2 { &["a", "b", "erased"][..] } else { &["a", "b"] };
        let commit = |id: &&str| Commit::new(*id, version, time(version), &account)?.typed_event(&Booked { cents: 7 });
        Ok(Page::new(ids.iter().map(commit).collect::<Result<_, _>>()?, version.to_string()))
    }
}

pub async fn take_turn(options: SinkOptions, turn: u64, shared: Abilities<'_>) -> Result<(), Box<dyn Error>> {
    let sink = Sink::<Account>::connect(client()?, options.followed(true)).await?;
    if turn == 2 {
        sink.erase("", "erased").await?;
    }
    let follower = sink.follow(Store { turn }, FollowOptions::new("accounts").generation(u32::from(turn >= 3)))?;
    if turn == 3 {
        let has_two_pages = || follower.status().is_rebuilding && follower.status().position.as_deref() == Some("2");
        while !has_two_pages() && !follower.status().has_stopped {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    } else {
        follower.caught_up().await?;
    }
    follower.shutdown().await?;
    // Each writer goes on from the position that the last one saved.
    assert_eq!(sink.stats().commits, [3, 2, 4, 4][turn as usize - 1]);

    let table = |name: &str| sink.schema().qualified(&format!("bank_account_{name}"));
    let sums = format!("SELECT sum(balance), countIf(aggregate_id = 'erased') FROM {}", table("history_flat"));
    assert_eq!(fetch(&sums).await?, ["3\t1\n", "6\t0\n", "6\t0\n", "2000\t0\n"][turn as usize - 1]);
    let followers = format!("SELECT name, generation, phase, position FROM {} FINAL", table("followers"));
    println!("{}", fetch(&followers).await?);
    print_views(&sink).await?;
    print_schema_and_rows(&sink, shared).await
}
