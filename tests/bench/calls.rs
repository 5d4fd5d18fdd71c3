//! Each thing that the user of a pipeline calls, at a small and a large size.

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use clap::Parser;
use clickhouse::Row;
use clickhouse_sink::postgres::sqlx::{PgPool, raw_sql};
use clickhouse_sink::{ClickHouseSink, Command, Commit, Pipeline, RunningPipeline, Sink, SinkOptions};
use serde::{Deserialize, Serialize};
use test_server::{Config, Database, Postgres, Server};

use crate::fold::table;
use crate::measure::{Goal, medians, report, timed};
use crate::parcels::{PARCEL_EVENT, Parcel};
use crate::shop::fill_months;

/// The events, and their months.
const SIZES: [[u64; 2]; 2] = [[2000, 2], [600_000, 36]];

struct Setup {
    db: Database,
    pool: PgPool,
    pipeline: Pipeline,
    sink: Sink<Parcel>,
    url: String,
    first_load: Duration,
}

pub async fn run() {
    for size in SIZES {
        let (postgres, server) = (Postgres::start(), Server::start(&Config::default()));
        fill_months(&postgres, "parcels", PARCEL_EVENT, size, true);
        let (db, url) = (Database::on(&server), postgres.url());
        let pipeline = Pipeline::new(db.client(), SinkOptions::new(db.name()));
        let pipeline = pipeline.follow(table(&url, "parcels").source::<Parcel>());
        let first_load = timed(async { caught_up(&pipeline).await.shutdown().await.unwrap() }).await;
        for table in ["state_events", "state", "events"] {
            db.query(&format!("OPTIMIZE TABLE $db.shop_order_{table} FINAL")).await;
        }
        let (pool, sink) = (PgPool::connect(&url).await.unwrap(), connect(&db).await);
        let setup = Setup { db, pool, pipeline, sink, url, first_load };
        println!("{} events of parcels, whose first load takes {first_load:.2?}", size[0]);
        setup.views().await;
        setup.reads().await;
        let running = caught_up(&setup.pipeline).await;
        setup.new_events(&running).await;
        setup.changes().await;
        running.shutdown().await.unwrap();
    }
}

async fn caught_up(pipeline: &Pipeline) -> RunningPipeline {
    let running = pipeline.start().await.unwrap();
    running.caught_up().await.unwrap();
    running
}

async fn connect(db: &Database) -> Sink<Parcel> {
    Sink::connect(db.client(), SinkOptions::new(db.name()).followed(true).fixed_commit_times(true)).await.unwrap()
}

#[derive(Parser)]
struct Program {
    #[command(subcommand)]
    command: Command,
}

#[derive(Row, Deserialize)]
#[expect(dead_code, reason = "only the time is of interest")]
struct Fee {
    aggregate_id: String,
    fee_cents: u64,
    signed_by: Option<String>,
}

#[derive(Row, Serialize)]
struct BareCommit {
    aggregate_id: String,
    commit_time: i64,
    state: String,
}

impl Setup {
    /// A view's definition is what a user would write by hand: a `JSONExtract` for each column, and no check.
    async fn views(&self) {
        println!("A query of the JSON / the view");
        let (database, at) = (self.db.name(), "'2011-06-01 00:00:00'");
        for view in Parcel::VIEWS {
            let (name, column) = (view.name(), view.columns().last().unwrap().name());
            let parameters = if name.contains("_state_at") { format!("(at = {at})") } else { String::new() };
            let by_hand = view.select().replace("`shop_order_", &format!("{database}.`shop_order_"));
            self.db.query(&format!("CREATE VIEW $db.by_hand_{name} AS {by_hand}")).await;
            for columns in [column, "*"] {
                let [by_hand, by_view] = medians(5, async |side| {
                    let from = format!("$db.{}{name}{parameters}", ["by_hand_", ""][side]);
                    timed(self.db.query(&format!("SELECT count() FROM {from} WHERE NOT ignore({columns})"))).await
                })
                .await;
                report(&format!("{columns} of {name}"), by_hand, by_view, Goal::AtLeast(2.0));
            }
            self.db.query(&format!("DROP VIEW $db.by_hand_{name}")).await;
        }
    }

    async fn reads(&self) {
        println!("Calls that change nothing");
        let fees = format!("SELECT aggregate_id, fee_cents, signed_by FROM {}.shop_order_history_flat", self.db.name());
        let [ours, theirs] = medians(5, async |side| match side {
            0 => timed(async { clickhouse_sink::fetch_all::<Fee>(self.db.client().query(&fees)).await.unwrap() }).await,
            _ => timed(async { self.db.client().query(&fees).fetch_all::<Fee>().await.unwrap() }).await,
        })
        .await;
        report("`fetch_all` / the official client's `Row`", ours, theirs, Goal::None);

        let source = || table(&self.url, "parcels").source::<Parcel>();
        self.beside_the_load("`connect`", async || drop(connect(&self.db).await)).await;
        let restart = async || caught_up(&self.pipeline).await.shutdown().await.unwrap();
        self.beside_the_load("`start`, `caught_up` and `shutdown`", restart).await;
        self.beside_the_load("`plan`", async || assert!(self.sink.plan().await.unwrap().is_empty())).await;
        let verify = async || assert!(self.sink.verify(source()).await.unwrap().is_intact());
        self.beside_the_load("`verify`", verify).await;
    }

    async fn new_events(&self, running: &RunningPipeline) {
        println!("From an insert in PostgreSQL to its row in a view");
        let [by_polling, by_reached] = medians(9, async |side| {
            let id = format!("new-{}", fastrand::u64(..));
            let event = r#"{"type": "Delivered", "signed_by": "x"}"#;
            let insert = format!("INSERT INTO parcels VALUES ('order', '{id}', 1, '{event}', now())");
            let row =
                format!("SELECT stage FROM $db.shop_order_state_flat WHERE tenant_id = '' AND aggregate_id = '{id}'");
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..1000))).await;
            raw_sql(&insert).execute(&self.pool).await.unwrap();
            timed(async {
                if side == 1 {
                    running.reached::<Parcel>("", &id, 1).await.unwrap();
                }
                while self.db.query(&row).await.is_empty() {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
            })
            .await
        })
        .await;
        report("with `reached` / without", by_reached, by_polling, Goal::None);
    }

    async fn changes(&self) {
        println!("Commands and changes, beside a running pipeline");
        for command in ["status", "plan", "apply", "verify"] {
            self.beside_the_load(&format!("the command `{command}`"), async || self.execute(command).await).await;
        }
        report("the command `dbt` / the first load", timed(self.execute("dbt")).await, self.first_load, Goal::None);
        let ids = self.db.query("SELECT aggregate_id FROM $db.shop_order_state WHERE version = 10 LIMIT 30").await;
        let mut ids = ids.lines();
        let [by_hand, erase, erase_command, refold, refold_command] = medians(1, async |side| {
            let id = ids.next().unwrap();
            let change = match side {
                0..=2 => "DELETE FROM parcels WHERE",
                _ => "UPDATE parcels SET payload = payload || '{\"grams\": 1}' WHERE sequence = 1 AND",
            };
            raw_sql(&format!("{change} aggregate_id = '{id}'")).execute(&self.pool).await.unwrap();
            let source = table(&self.url, "parcels").source::<Parcel>();
            match side {
                0 => timed(self.delete_by_hand(id)).await,
                1 => timed(async { self.sink.erase("", id).await.unwrap() }).await,
                2 => timed(self.execute(&format!("erase order {id} --yes"))).await,
                3 => timed(async { self.sink.refold(source, [("", id)]).await.unwrap() }).await,
                _ => timed(self.execute(&format!("refold order {id} --yes"))).await,
            }
        })
        .await;
        for (what, time) in
            [("`erase`", erase), ("its command", erase_command), ("`refold`", refold), ("its command", refold_command)]
        {
            report(&format!("{what} / a hand-written mutation of each table"), time, by_hand, Goal::None);
        }
        let rebuild = timed(self.execute("refold order --all --yes")).await;
        report("the command `refold --all` / the first load", rebuild, self.first_load, Goal::None);
        self.single_write().await;
    }

    async fn single_write(&self) {
        let bare = crate::baseline::bare(&self.db.client(), self.db.name());
        let [ours, theirs] = medians(9, async |side| {
            let (id, state) = (fastrand::u64(..).to_string(), Parcel::default());
            let write = async {
                if side == 0 {
                    return self.sink.write(&[Commit::new(&id, 1, SystemTime::now(), &state).unwrap()]).await.unwrap();
                }
                let state = serde_json::to_string(&state).unwrap();
                let mut insert = bare.insert::<BareCommit>("shop_order_state_events").await.unwrap();
                insert.write(&BareCommit { aggregate_id: id, commit_time: 0, state }).await.unwrap();
                insert.end().await.unwrap();
            };
            timed(write).await
        })
        .await;
        report("a `write` of one commit / the bare client's insert", ours, theirs, Goal::None);
    }

    async fn delete_by_hand(&self, id: &str) {
        for table in ["state_events", "state", "events"] {
            let delete =
                format!("ALTER TABLE $db.shop_order_{table} DELETE WHERE tenant_id = '' AND aggregate_id = '{id}'");
            self.db.query(&format!("{delete} SETTINGS mutations_sync = 2")).await;
        }
    }

    async fn execute(&self, line: &str) {
        let Program { command } = Program::parse_from(["program"].into_iter().chain(line.split(' ')));
        assert_eq!(self.pipeline.execute(command).await, ExitCode::SUCCESS, "{line}");
    }

    async fn beside_the_load(&self, what: &str, call: impl AsyncFn()) {
        let [time] = medians(3, async |_| timed(call()).await).await;
        report(&format!("{what} / the first load"), time, self.first_load, Goal::None);
    }
}
