//! A PostgreSQL of one's own, from Debian's package or from `POSTGRES_BIN`.

use std::io::Write;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

/// A server that ends when it is dropped. A transaction holds back the readers of a whole server, so tests share none.
pub struct Postgres {
    folder: PathBuf,
    port: u16,
}

impl Postgres {
    /// Starts an empty server on the loopback address.
    pub fn start() -> Self {
        let postgres = Self::without_data();
        run(postgres.on_folder("initdb").args(["--username", "postgres", "--auth", "trust", "--no-sync"]), "");
        postgres.restart();
        postgres
    }

    /// Starts a server that streams this server's changes.
    pub fn standby(&self) -> Self {
        let standby = Self::without_data();
        let options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--dbname", &self.url()];
        run(standby.on_folder("pg_basebackup").args(options), "");
        standby.restart();
        standby
    }

    fn without_data() -> Self {
        Self { folder: env::temp_dir().join(format!("postgres-{:016x}", fastrand::u64(..))), port: crate::free_port() }
    }

    /// Starts PgBouncer in transaction mode, with its other settings at their defaults.
    pub fn pooler(&self) -> Pooler {
        let (port, settings, users) = (crate::free_port(), self.folder.join("pooler.ini"), self.folder.join("users"));
        let text = format!(
            "[databases]\npostgres = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\npool_mode = transaction\nserver_round_robin = 1\nauth_type = trust\nauth_file = {}\n",
            self.port,
            users.display()
        );
        fs::write(&settings, text).and_then(|()| fs::write(users, "\"postgres\" \"\"\n")).expect("a folder");
        let as_user = if is_root() { &["--user", "postgres"][..] } else { &[] };
        let child = Command::new("/usr/sbin/pgbouncer").arg("--quiet").args(as_user).arg(settings).spawn();
        let mut child = child.expect("PgBouncer is installed: `.ci/services` does that");
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(child.try_wait().is_ok_and(|status| status.is_none()), "PgBouncer has ended");
            thread::sleep(Duration::from_millis(10));
        }
        Pooler { child, port }
    }

    /// The URL of the database `postgres`, for its superuser.
    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    /// Ends the server as a crash does.
    pub fn kill(&self) {
        let _ = self.on_folder("pg_ctl").args(["stop", "--mode", "immediate"]).output();
    }

    /// Runs the work while no commit with `synchronous_commit = off` reaches the disk. Then it kills one of the
    /// server's processes, so that the server recovers from its disk without a new start.
    pub async fn crash_after(&self, work: impl Future<Output = ()>) {
        let writer = self.psql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'");
        let signal = |name| run(Command::new("sh").args(["-c", &format!("kill -{name} {writer}")]), "");
        signal("STOP");
        work.await;
        signal("KILL");
        let is_back =
            format!("SELECT 'yes' FROM pg_stat_activity WHERE backend_type = 'walwriter' AND pid <> {writer}");
        let ask = || program("psql").args(["--no-psqlrc", "--command", &is_back, &self.url()]).output();
        crate::eventually("the server has recovered", async || {
            ask().is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains("yes"))
        })
        .await;
    }

    /// Stops the server cleanly, and starts a server on a copy of its files. This server stays stopped.
    pub fn cold_copy(&self) -> Self {
        let copy = Self::without_data();
        run(self.on_folder("pg_ctl").args(["stop", "--mode", "fast"]), "");
        run(Command::new("cp").arg("-a").args([&self.folder, &copy.folder]), "");
        copy.restart();
        copy
    }

    /// Kills the server if it runs, and starts it on the same data and port.
    pub fn restart(&self) {
        self.kill();
        let options =
            format!("-F -h 127.0.0.1 -p {} -k '' -c max_prepared_transactions=20 -c wal_level=logical", self.port);
        run(self.on_folder("pg_ctl").args(["start", "--options", &options, "--log"]).arg(self.folder.join("log")), "");
    }

    /// Runs a script, and returns the rows that it selects, with tabs between their values.
    pub fn psql(&self, script: &str) -> String {
        let options = ["--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--field-separator=\t"];
        run(program("psql").args(options).args(["--set=ON_ERROR_STOP=1", &self.url()]), script).trim_end().to_owned()
    }

    /// The database as a script that replaces its tables.
    pub fn dump(&self) -> String {
        run(program("pg_dump").args(["--clean", "--if-exists", &self.url()]), "")
    }

    fn on_folder(&self, name: &str) -> Command {
        let mut command = program(name);
        command.arg("--pgdata").arg(&self.folder);
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.kill();
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// A PgBouncer that ends when it is dropped.
pub struct Pooler {
    child: Child,
    port: u16,
}

impl Pooler {
    /// The URL of the database `postgres`, for its superuser.
    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// PostgreSQL and PgBouncer refuse to run as root.
fn is_root() -> bool {
    run(Command::new("id").arg("-u"), "").trim() == "0"
}

/// A program from `POSTGRES_BIN`, or else of the newest version that Debian has installed.
fn program(name: &str) -> Command {
    let of_debian = || {
        let versions = fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL is installed: `.ci/services` does that");
        versions.flatten().map(|version| version.path()).max().unwrap_or_default().join("bin")
    };
    let path = env::var_os("POSTGRES_BIN").map_or_else(of_debian, PathBuf::from).join(name);
    let mut command = Command::new(&path);
    if is_root() {
        command = Command::new("runuser");
        command.args(["--user", "postgres", "--"]).arg(path);
    }
    command.current_dir(env::temp_dir());
    command
}

fn run(command: &mut Command, input: &str) -> String {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("it runs");
    let _ = child.stdin.take().expect("a pipe").write_all(input.as_bytes());
    let output = child.wait_with_output().expect("it ends");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
