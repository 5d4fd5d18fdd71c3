//! Debian's ZooKeeper, in a child process.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

const JAR: &str = "/usr/share/java/zookeeper.jar";

/// It ends when it is dropped.
pub struct ZooKeeper {
    pub port: u16,
    folder: PathBuf,
    child: Child,
}

impl ZooKeeper {
    pub fn start() -> Self {
        assert!(Path::new(JAR).exists(), "ZooKeeper is missing: run this with `.ci/services`, which installs it");
        let port = test_server::free_port();
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("zookeeper-{:016x}", fastrand::u64(..)));
        fs::create_dir_all(&folder).unwrap();
        let config = format!(
            "dataDir=data\nclientPort={port}\nclientPortAddress=127.0.0.1\nadmin.enableServer=false\nforceSync=no\n"
        );
        fs::write(folder.join("zoo.cfg"), config).unwrap();
        Self { port, child: spawn(&folder, port), folder }
    }

    /// `kill -9`
    pub fn kill(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }

    pub fn restart(&mut self) {
        self.kill();
        self.child = spawn(&self.folder, self.port);
    }
}

impl Drop for ZooKeeper {
    fn drop(&mut self) {
        self.kill();
        let _ = fs::remove_dir_all(&self.folder);
    }
}

fn spawn(folder: &Path, port: u16) -> Child {
    let arguments =
        ["-XX:TieredStopAtLevel=1", "-cp", JAR, "org.apache.zookeeper.server.ZooKeeperServerMain", "./zoo.cfg"];
    let mut command = Command::new("java");
    let mut child =
        command.args(arguments).current_dir(folder).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while TcpStream::connect(("127.0.0.1", port)).is_err() {
        assert_eq!(child.try_wait().unwrap(), None, "ZooKeeper did not start");
        sleep(Duration::from_millis(50));
    }
    child
}
