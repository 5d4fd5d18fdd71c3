//! A PostgreSQL of one's own, from Debian's package.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

/// A server that ends when it is dropped. A transaction holds back the readers of a whole server, so tests share none.
pub struct Postgres {
    folder: PathBuf,
    port: u16,
}

impl Postgres {
    /// Starts an empty server on the loopback address.
    pub fn start() -> Self {
        let port = crate::free_port();
        let postgres = Self { folder: env::temp_dir().join(format!("postgres-{:016x}", fastrand::u64(..))), port };
        run(postgres.on_folder("initdb").args(["--username", "postgres", "--auth", "trust", "--no-sync"]), "");
        postgres.restart();
        postgres
    }

    /// The URL of the database `postgres`, for its superuser.
    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    /// Ends the server as a crash does.
    pub fn kill(&self) {
        let _ = self.on_folder("pg_ctl").args(["stop", "--mode", "immediate"]).output();
    }

    /// Kills the server if it runs, and starts it on the same data and port.
    pub fn restart(&self) {
        self.kill();
        let options = format!("-F -h 127.0.0.1 -p {} -k ''", self.port);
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

/// A program of the newest version that is installed. PostgreSQL refuses to run as root.
fn program(name: &str) -> Command {
    let versions = fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL is installed: `.ci/services` does that");
    let path = versions.flatten().map(|version| version.path()).max().unwrap_or_default().join("bin").join(name);
    let is_root = run(Command::new("id").arg("-u"), "").trim() == "0";
    let mut command = if is_root { Command::new("runuser") } else { Command::new(&path) };
    if is_root {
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
