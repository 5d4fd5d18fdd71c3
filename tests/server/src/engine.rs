//! Fetches ClickHouse's own embedded build, once.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

#[derive(Clone, Copy)]
pub(crate) struct Engine {
    version: &'static str,
    package: &'static str,
    pub(crate) script: &'static str,
}

const LATEST: Engine = Engine { version: "26.11", package: "chdb-core==26.11.1", script: "serve.py" };

const OLDER: [Engine; 2] = [
    Engine { version: "25.8", package: "chdb==3.7.2", script: "serve_older.py" },
    Engine { version: "24.8", package: "chdb==2.1.1", script: "serve_older.py" },
];

/// The version that [`Server::start`](crate::Server::start) runs, such as `25.8`.
pub fn engine_version() -> &'static str {
    Engine::chosen().version
}

impl Engine {
    pub(crate) fn chosen() -> Self {
        let Ok(version) = env::var("CLICKHOUSE_ENGINE") else { return LATEST };
        let engine = OLDER.into_iter().chain([LATEST]).find(|engine| engine.version == version);
        engine.unwrap_or_else(|| panic!("CLICKHOUSE_ENGINE is {version:?}: give 24.8, 25.8 or 26.11"))
    }

    /// The folder for `PYTHONPATH`.
    pub(crate) fn install(self) -> PathBuf {
        // An engine is built for one version of Python.
        let python =
            run(python().args(["-c", "import sys; print(sys.implementation.cache_tag)"]), "Python 3 does not run");
        let folder = workspace().join(format!("engine-{}-{}", self.version, python.trim()));
        let lock = File::create(workspace().join("install.lock")).expect("the target folder is writable");
        lock.lock().expect("the target folder supports file locks");
        if !folder.exists() {
            self.fetch(&folder);
        }
        folder
    }

    fn fetch(self, folder: &Path) {
        run(
            python().args(["-m", "pip", "--version"]),
            "pip is missing: install it (on Debian and Ubuntu, python3-pip)",
        );
        // Not `eprintln!`, which the test harness would hide.
        let _ = writeln!(
            io::stderr(),
            "Fetching ClickHouse {} with pip, once, into {} ...",
            self.version,
            folder.display()
        );
        let partial = workspace().join("partial");
        let _ = fs::remove_dir_all(&partial);
        run(
            python()
                .args(["-m", "pip", "install", "--no-deps", "--only-binary", ":all:", "--target"])
                .arg(&partial)
                .arg(self.package),
            "pip could not fetch the engine, which is built for Linux and macOS",
        );
        fs::rename(partial, folder).expect("the target folder is writable");
    }
}

/// Where engines and servers' data live: under cargo's target folder.
pub(crate) fn workspace() -> PathBuf {
    let binary = env::current_exe().expect("the program has a path");
    let target = binary.ancestors().find(|folder| folder.join("CACHEDIR.TAG").exists());
    let folder = target.map_or_else(env::temp_dir, Path::to_owned).join("clickhouse");
    fs::create_dir_all(&folder).expect("the target folder is writable");
    folder
}

pub(crate) fn python() -> Command {
    Command::new(env::var_os("PYTHON").unwrap_or_else(|| "python3".into()))
}

fn run(command: &mut Command, problem: &str) -> String {
    const OR_ELSE: &str = "To use a ClickHouse of your own instead, set CLICKHOUSE_URL.";
    match command.output() {
        Ok(output) if output.status.success() => String::from_utf8_lossy(&output.stdout).into_owned(),
        Ok(output) => panic!("{problem}.\n{}\n{OR_ELSE}", String::from_utf8_lossy(&output.stderr).trim()),
        Err(error) => panic!(
            "Python 3 is missing ({:?}: {error}): install it with pip, or name it in PYTHON.\n{OR_ELSE}",
            command.get_program()
        ),
    }
}
