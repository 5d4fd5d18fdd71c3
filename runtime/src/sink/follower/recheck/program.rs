//! Tells this program's build from other builds.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, Read};
use std::path::Path;
use std::sync::LazyLock;

use tokio::task::spawn_blocking;
use twox_hash::XxHash64;

use crate::sink::random::random_hex;

/// The hash of the executable. If that file cannot be read, each process counts as a build of its own.
pub(in crate::sink::follower) async fn id() -> String {
    static ID: LazyLock<String> =
        LazyLock::new(|| std::env::current_exe().and_then(|path| hash(&path)).unwrap_or_else(|_| random_hex::<8>()));
    spawn_blocking(|| ID.clone()).await.unwrap_or_else(|_| random_hex::<8>())
}

/// A fix of one constant keeps a file's length, and a reproducible build keeps its time. So the whole file is read.
fn hash(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher, mut buffer) = (File::open(path)?, XxHash64::default(), vec![0; 1 << 16]);
    while let length @ 1.. = file.read(&mut buffer)? {
        hasher.write(&buffer[..length]);
    }
    Ok(hasher.finish().to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_that_differ_in_any_one_byte_have_different_hashes() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let hashes = [0, 0, 100_000, 199_999].map(|changed| {
            std::fs::write(&file, Vec::from_iter((0..200_000).map(|at| u8::from(at == changed)))).unwrap();
            hash(file.path()).unwrap()
        });
        assert!(hashes[0] == hashes[1] && hashes[1] != hashes[2] && hashes[2] != hashes[3], "{hashes:?}");
    }
}
