//! The built program, as an operator uses it.

use std::io::Write;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use test_server::{Database, Server};

use crate::support::{Store, assert_mentions, book, connect, eventually};

const PROGRAM: &str = env!("CARGO_BIN_EXE_bank");
const ANN: &str = "ann@example.com";

struct Bank {
    store: Store,
    db: Database,
    is_next_release: bool,
}

/// `run`, in a process that ends when this is dropped.
struct Running(Child);

impl Bank {
    /// With the accounts "a" and "b", and one person.
    async fn new() -> Self {
        let store = Store::serial();
        for (account, version, cents) in [("a", 1, 100), ("a", 2, 20), ("b", 1, 3)] {
            book(&store.pool, account, version, cents).await;
        }
        store
            .postgres
            .psql(&format!(r#"INSERT INTO events VALUES ('person', 'acme', '{ANN}', 1, '{{"name": "Ann"}}')"#));
        Self { store, db: Database::on(Server::shared()), is_next_release: false }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("POSTGRES_URL", self.store.postgres.url()).env("DATABASE", self.db.name()).env("TERM", "xterm");
        command.env("CLICKHOUSE_URL", format!("http://{}", Server::shared().address()));
        command.envs(self.is_next_release.then_some(("NEXT_RELEASE", "1")));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Checks the exit code, and returns standard output and standard error.
    #[track_caller]
    fn finish(command: &mut Command, input: &str, code: i32) -> [String; 2] {
        let mut child = command.spawn().unwrap();
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        let printed = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        println!("$ {:?}\n{}{}", Vec::from_iter(command.get_args()), printed[0], printed[1]);
        assert_eq!(output.status.code(), Some(code));
        printed
    }

    #[track_caller]
    fn with_input(&self, arguments: &str, input: &str, code: i32) -> String {
        let [report, messages] = Self::finish(self.command(PROGRAM).args(arguments.split(' ')), input, code);
        assert!(arguments.contains("--sql") || report.lines().all(|line| line.len() <= 80), "a line is too long");
        report + &messages
    }

    #[track_caller]
    fn call(&self, arguments: &str, code: i32) -> String {
        self.with_input(arguments, "", code)
    }

    #[track_caller]
    fn json(&self, arguments: &str, code: i32) -> Value {
        serde_json::from_str(&Self::finish(self.command(PROGRAM).args(arguments.split(' ')).arg("--json"), "", code)[0])
            .unwrap()
    }

    /// On a terminal of 80 columns.
    #[track_caller]
    fn typed(&self, arguments: &str, answer: &str, code: i32) -> String {
        let line = format!("stty cols 80 rows 24; {PROGRAM} {arguments}");
        let options = ["--quiet", "--return", "--command", &line, "/dev/null"];
        Self::finish(self.command("script").args(options), answer, code).concat()
    }

    async fn run(&self) -> Running {
        let running = Running(self.command(PROGRAM).arg("run").spawn().unwrap());
        self.await_current().await;
        running
    }

    async fn await_current(&self) {
        eventually("all is current", async || self.command(PROGRAM).arg("status").output().unwrap().status.success())
            .await;
    }

    async fn balances(&self) -> String {
        self.db
            .query("SELECT aggregate_id, cents FROM $db.bank_account_state_flat ORDER BY 1")
            .await
            .replace(['\t', '\n'], " ")
    }

    /// Any change of the schema or of a row changes this.
    async fn everything(&self) -> String {
        self.db
            .query("SELECT name, uuid, total_rows, create_table_query FROM system.tables WHERE database = '$db'")
            .await
    }
}

impl Running {
    /// Sends SIGTERM, and returns the log.
    fn terminate(mut self) -> String {
        assert!(Command::new("sh").args(["-c", &format!("kill -TERM {}", self.0.id())]).status().unwrap().success());
        let log = std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap();
        println!("$ run\n{log}");
        assert!(self.0.wait().unwrap().success());
        log
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[tokio::test]
async fn a_first_deployment_is_planned_run_watched_and_stopped() {
    let bank = Bank::new().await;
    for command in ["run", "status", "plan", "apply", "verify", "refold", "erase", "retire", "dbt"] {
        assert_mentions(bank.call(&format!("{command} --help"), 0), &["--json", "Exit codes"]);
    }
    assert_mentions(bank.call("verify acount", 2), &["bank/account, bank/customer"]);
    assert_mentions(bank.call("stats", 2), &["status"]);
    assert_eq!(bank.call("plan", 0), "bank/account: new, with 4 views\nbank/customer: new, with 2 views\n");
    assert_eq!(bank.call("status", 1), "bank/account   new\nbank/customer  new\n");
    assert_mentions(bank.call("verify", 3), &["bank/account: failed"]);
    assert_eq!(bank.everything().await, "");

    assert_mentions(bank.call("plan --sql", 0), &["CREATE TABLE", "bank_customer_followers"]);
    bank.call("apply", 0);
    assert_eq!(bank.json("plan", 0)["aggregates"][0]["steps"], json!([]));
    bank.db.query("CREATE OR REPLACE VIEW $db.bank_account_event_booked AS SELECT 1").await;
    assert_mentions(bank.call("plan", 0), &["bank_account_event_booked", "by hand"]);
    assert_mentions(bank.call("apply", 1), &["--yes"]);
    bank.call("apply --yes", 0);
    assert_mentions(
        bank.json("dbt", 0)["yaml"].as_str().unwrap(),
        &["bank_account_state_flat", "bank_customer_event_named"],
    );

    let running = bank.run().await;
    assert_eq!(bank.call("status", 0), "bank/account   current\nbank/customer  current\n");
    assert_eq!(bank.json("verify account", 0)["aggregates"][0]["commits"], 3);
    bank.store.postgres.psql("INSERT INTO events VALUES ('person', 'acme', 'bad', 1, '{}')");
    let states = |status: Value| [0, 1].map(|at| status["aggregates"][at]["state"].clone());
    eventually("the stream is parked", async || states(bank.json("status", 1)) == ["current", "parked"]).await;
    assert_mentions(bank.call("status", 1), &["version 1 of \"bad\""]);
    assert_mentions(running.terminate(), &["current aggregate=bank/account", "shutting down"]);
    assert_mentions(bank.call("status", 1), &["bank/account   stopped"]);

    bank.store.postgres.psql("DELETE FROM events WHERE stream = 'bad'");
    drop(bank.run().await);
    book(&bank.store.pool, "b", 2, 1).await;
    assert_mentions(bank.call("status", 1), &["bank/account   behind"]);
}

#[tokio::test]
async fn a_command_that_was_refused_or_cut_off_is_finished_by_repeating_it() {
    let bank = Bank::new().await;
    let psql = |sql: &str| bank.store.postgres.psql(sql);
    book(&bank.store.pool, "c", 1, 7).await;
    bank.run().await.terminate();

    psql("UPDATE events SET kind = 'hidden' WHERE stream IN ('a', 'b')");
    assert_mentions(bank.call("refold account --all --yes", 1), &["--allow-removal"]);
    psql("UPDATE events SET kind = 'account' WHERE kind = 'hidden'");
    assert_mentions(bank.call("refold account --all --yes", 0), &["from 4 commits"]);

    for (id, command) in [("a", "refold"), ("b", "erase")] {
        psql(&format!("DELETE FROM events WHERE stream = '{id}'"));
        assert_mentions(
            bank.call(&format!("erase account {} --tenant acme --yes", id.to_uppercase()), 1),
            &["An id was not found"],
        );
        let of_id = format!("WHERE aggregate_id = '{id}'");
        bank.db.query(&format!("ALTER TABLE $db.bank_account_state DELETE {of_id} SETTINGS mutations_sync = 2")).await;
        assert_mentions(bank.call(&format!("{command} account {id} --tenant acme --yes"), 0), &["rased 1"]);
        assert_eq!(bank.db.query(&format!("SELECT count() FROM $db.bank_account_events {of_id}")).await, "0");
    }
    assert_eq!(bank.balances().await, "c 7");
}

#[tokio::test]
async fn aggregates_are_refolded_and_erased_beside_the_running_program() {
    let bank = Bank::new().await;
    let (running, psql) = (bank.run().await, |sql: &str| bank.store.postgres.psql(sql));
    psql(r#"UPDATE events SET data = '{"cents": 500}' WHERE stream = 'a' AND seq = 1"#);
    assert_mentions(bank.call("verify", 1), &["bank/account: differs", "acme/a@1", "bank/customer: intact"]);
    assert_mentions(bank.call("refold account a", 1), &["neither the store nor the tables", "--tenant"]);
    bank.with_input("refold bank/account --tenant acme", "\u{feff}a \r\n\r\n", 0);
    assert_eq!(bank.balances().await, "a 520 b 3");

    assert_mentions(bank.call("erase account b --tenant acme --yes", 1), &["the store still has \"b\""]);
    psql("DELETE FROM events WHERE stream = 'b'");
    for command in ["erase account b --tenant acme", "refold account b --tenant acme", "refold account --all"] {
        assert_mentions(bank.call(command, 1), &["--yes"]);
    }
    for command in ["erase account b --yes", "erase account b --tenant acmee --yes"] {
        assert_mentions(bank.call(command, 1), &["--tenant"]);
    }
    assert_mentions(bank.call("erase account --yes", 2), &["no id"]);
    assert_mentions(bank.typed("erase account b --tenant acme", "n\n", 1), &["Go on? [y/N]", "nothing was changed"]);
    assert_eq!(bank.balances().await, "a 520 b 3");
    assert_mentions(bank.typed("erase account b --tenant acme", "y\n", 0), &["Erased 1 aggregate"]);
    assert_eq!(bank.balances().await, "a 520");

    // The follower stops at a store that has lost events, and goes on after the rebuild.
    psql(
        "TRUNCATE events; INSERT INTO events (stream, seq, data) SELECT 'c', generate_series(1, 3000), '{\"cents\": 1}'",
    );
    assert_mentions(bank.typed("refold account --all --yes", "", 0), &["%, ", "/s, ", " left", "Rebuilt bank/account"]);
    assert_mentions(bank.call("refold customer --all --yes", 1), &["--allow-removal"]);
    bank.call("refold customer --all --yes --allow-removal", 0);
    book(&bank.store.pool, "c", 3001, 1).await;
    psql(r#"INSERT INTO events VALUES ('person', 'acme', 'bob', 1, '{"name": "Bob"}')"#);
    bank.await_current().await;
    bank.store.assert_copied(&bank.db, &connect(&bank.db).await).await;
    assert_mentions(running.terminate(), &["is started again"]);
}

#[tokio::test]
async fn a_release_that_renames_a_field_and_an_aggregate() {
    let mut bank = Bank::new().await;
    let old = bank.run().await;
    bank.db.query("CREATE VIEW $db.total AS SELECT sum(cents) FROM $db.bank_account_state_flat").await;
    bank.db.query("CREATE VIEW $db.busy AS SELECT sum(bookings) FROM $db.bank_account_state_flat").await;
    assert_mentions(bank.call("retire customer --yes", 1), &["still follows"]);
    bank.is_next_release = true;
    assert_mentions(bank.call("retire customer --yes", 1), &["is alive"]);
    old.terminate();

    let before = bank.db.query("SELECT uuid FROM system.tables WHERE database = '$db' ORDER BY 1").await;
    let plan = bank.call("plan", 0);
    let parts = ["added views: _timeline", "added: balance Int64", "bookings from Int64 to UInt32", "removed: cents"];
    assert_mentions(&plan, &parts);
    assert_mentions(
        &plan,
        &["_state_flat.balance on 2 of 2 rows", ".total would break", "a refold follows", "buyer: new"],
    );
    assert!(!plan.contains("busy") && plan.lines().count() < 20);
    bank.call("status", 1);
    bank.call("verify account", 1);
    assert_eq!(bank.db.query("SELECT uuid FROM system.tables WHERE database = '$db' ORDER BY 1").await, before);

    let _new = bank.run().await;
    assert_eq!(bank.db.query("SELECT sum(balance) FROM $db.bank_account_state_flat").await, "123");
    assert_mentions(bank.call("status", 0), &["bank/customer", "bank_customer_state"]);
    bank.store.postgres.psql("DELETE FROM events WHERE kind = 'person'");
    let erase = format!("erase buyer {ANN} --tenant acme --yes");
    assert_mentions(bank.call(&erase, 1), &["not complete", "bank_customer_state"]);
    assert_mentions(bank.call(&erase.replace(" --tenant acme", ""), 1), &["not complete"]);
    bank.db.query("CREATE TABLE $db.backup AS $db.bank_customer_state").await;
    assert_mentions(bank.call("retire customer", 1), &["4 tables and 4 views", "--yes"]);
    bank.call("retire customer --yes", 0);
    bank.db.query("DROP TABLE $db.backup").await;
    assert!(!bank.everything().await.contains("customer"));
    bank.call(&erase, 0);
}
