//! An embedded server in a child process.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::{Duration, Instant};

use clickhouse::Client;

use crate::engine::{self, Engine};

/// What to add to a server's configuration.
#[derive(Clone, Default)]
pub struct Config {
    /// Elements of `config.xml`.
    pub xml: String,
    /// Elements of `<users>`, beside `default`.
    pub users: String,
    /// Elements of `<roles>`.
    pub roles: String,
    /// Elements of `<profiles>`, beside `default`.
    pub profiles: String,
    /// Whether it also listens on the `<tcp_port>` that `xml` names.
    pub tcp: bool,
}

/// A server that ends when it is dropped. It also ends when its standard input closes, so it cannot
/// outlive this process.
pub struct Server {
    engine: Engine,
    protocols: &'static str,
    folder: PathBuf,
    child: Child,
    address: SocketAddr,
    /// Held while the folder is in use.
    _lock: File,
}

impl Server {
    /// The server that the tests of one binary share. The first call starts it.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Server> = LazyLock::new(|| Server::start(&Config::default()));
        &SHARED
    }

    /// Starts a server for a test that kills or configures it.
    pub fn start(config: &Config) -> Self {
        let engine = Engine::chosen();
        let (folder, lock) = claim_folder();
        let Config { xml, users, roles, profiles, .. } = config;
        let write = |name, text| fs::write(folder.join(name), text).expect("the target folder is writable");
        write(
            "config.xml",
            format!(
                "<clickhouse><listen_host>127.0.0.1</listen_host><http_port>0</http_port>\
                 <users_config>users.xml</users_config>{xml}</clickhouse>"
            ),
        );
        write(
            "users.xml",
            format!(
                "<clickhouse><profiles><default/>{profiles}</profiles><roles>{roles}</roles>\
                 <users><default><password/><profile>default</profile></default>{users}</users></clickhouse>"
            ),
        );
        let protocols = if config.tcp { "HTTP,TCP" } else { "HTTP" };
        let (child, address) = spawn(engine, protocols, &folder);
        Self { engine, protocols, folder, child, address, _lock: lock }
    }

    /// Where it listens for HTTP. This changes with a restart.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A client for the account `default`.
    pub fn client(&self) -> Client {
        Client::default().with_url(format!("http://{}", self.address))
    }

    /// The id of its process.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// `kill -9`
    pub fn kill(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).expect("the server is our child");
    }

    /// Kills a server of an older version, and empties its disk.
    pub fn wipe(&mut self) {
        self.kill();
        fs::remove_dir_all(self.folder.join("data")).expect("the server has a folder for its data");
    }

    /// Kills it if it runs, and starts it on the same data.
    pub fn restart(&mut self) {
        self.kill();
        (self.child, self.address) = spawn(self.engine, self.protocols, &self.folder);
    }

    /// Restarts it with a change of its `config.xml`.
    pub fn restart_with(&mut self, change: impl Fn(String) -> String) {
        let path = self.folder.join("config.xml");
        fs::read_to_string(&path).and_then(|xml| fs::write(&path, change(xml))).expect("the server has a config");
        self.restart();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// An empty folder that no other server uses. The data of a server that was never dropped goes when
/// its folder is next claimed.
fn claim_folder() -> (PathBuf, File) {
    let claim = |number: u32| {
        let folder = engine::workspace().join(format!("server-{number}"));
        let lock = File::create(folder.with_extension("lock")).expect("the target folder is writable");
        lock.try_lock().ok()?;
        (!folder.exists() || fs::remove_dir_all(&folder).is_ok()).then_some(())?;
        fs::create_dir(&folder).expect("the target folder is writable");
        Some((folder, lock))
    };
    (0..1000).find_map(claim).expect("a free folder for the server")
}

/// The embedded 25.8 now and then aborts while it loads its tables, so a start that has crashed is made once more.
fn spawn(engine: Engine, protocols: &str, folder: &Path) -> (Child, SocketAddr) {
    let attempt = || try_spawn(engine, protocols, folder);
    let started = attempt().or_else(|log| if log.contains("Received signal") { attempt() } else { Err(log) });
    started.unwrap_or_else(|log| panic!("the embedded ClickHouse did not start:\n{log}"))
}

/// The error is the server's log.
fn try_spawn(engine: Engine, protocols: &str, folder: &Path) -> Result<(Child, SocketAddr), String> {
    let (port, log) = (folder.join("port"), folder.join("log"));
    let _ = fs::remove_file(&port);
    let mut child = engine::python()
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("python").join(engine.script))
        .arg(protocols)
        .env("PYTHONPATH", engine.install())
        .current_dir(folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(File::create(&log).expect("the target folder is writable"))
        .spawn()
        .expect("Python ran a moment ago");

    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(120) && matches!(child.try_wait(), Ok(None)) {
        if let Some(port) = port_after("", &port).or_else(|| port_after("Listening for http://127.0.0.1:", &log)) {
            return Ok((child, SocketAddr::from(([127, 0, 0, 1], port))));
        }
        sleep(Duration::from_millis(20));
    }
    let _ = child.kill().and_then(|()| child.wait());
    Err(fs::read_to_string(log).unwrap_or_default())
}

/// The number that ends a line after this text. The latest engine writes its port to a file, and the older ones log it.
fn port_after(text: &str, file: &Path) -> Option<u16> {
    fs::read_to_string(file).ok()?.split_once(text)?.1.split_once('\n')?.0.parse().ok()
}
