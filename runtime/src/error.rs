use std::fmt;
use std::sync::Arc;

use crate::drift::difference::Drift;

/// `Result` with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Anything that goes wrong at run time. Its message names the cause and, where there is one, the fix.
///
/// It never holds a password. It is cheap to clone, as one failed insert is reported to many callers.
#[derive(Clone)]
pub struct Error(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    message: String,
    code: Option<u32>,
    drift: Option<Drift>,
}

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The options, names or columns make no sense. Nothing was sent.
    Options,
    /// A commit cannot be stored as it is. Nothing was sent.
    Commit,
    /// The live schema is not the expected one: see [`Error::drift`].
    Drift,
    /// A fault that can pass, such as a lost connection, outlasted the retries.
    Unavailable,
    /// The server refused, and will again until the cause is mended: see [`Error::code`].
    Rejected,
    /// The batcher has shut down, or an earlier commit of the same lane failed. Nothing was sent.
    Stopped,
    /// The application's event store failed, or lacks events.
    EventStore,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Inner { kind, message: message.into(), code: None, drift: None }))
    }

    /// What the error is about.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// ClickHouse's error code, if the server gave one.
    pub fn code(&self) -> Option<u32> {
        self.0.code
    }

    /// Every difference between the live schema and the expected one, for [`ErrorKind::Drift`].
    pub fn drift(&self) -> Option<&Drift> {
        self.0.drift.as_ref()
    }

    /// Whether the same call may succeed later, with nothing mended.
    ///
    /// Writing the same commits again is safe after any error; this says whether it is worthwhile.
    pub fn is_transient(&self) -> bool {
        self.kind() == ErrorKind::Unavailable
    }
}

#[cfg(feature = "client")]
impl Error {
    pub(crate) fn with_code(mut self, code: Option<u32>) -> Self {
        Arc::make_mut(&mut self.0).code = code;
        self
    }

    pub(crate) fn with_advice(mut self, advice: &str) -> Self {
        Arc::make_mut(&mut self.0).message += &format!("\n{advice}");
        self
    }
}

impl From<Drift> for Error {
    fn from(drift: Drift) -> Self {
        let message = drift.to_string();
        Self(Arc::new(Inner { kind: ErrorKind::Drift, message, code: None, drift: Some(drift) }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

/// Readable, since this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}
