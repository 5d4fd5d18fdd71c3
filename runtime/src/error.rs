//! The one error type.

use std::fmt;
use std::iter::successors;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

/// `Result` with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Anything that goes wrong at run time. Its message names the cause and, where there is one, the fix.
///
/// It never holds a password or a payload. It is cheap to clone, as one failed insert is reported to many callers.
///
/// ```
/// use clickhouse_sink::{ErrorKind, SinkOptions, SinkSchema};
/// # #[derive(serde::Serialize, clickhouse_sink::ClickHouseSink)]
/// # #[sink(context = "sales", aggregate = "order")]
/// # struct Order {}
///
/// let error = SinkSchema::of::<Order>(&SinkOptions::new("")).unwrap_err();
/// assert_eq!((error.kind(), error.is_transient()), (ErrorKind::Options, false));
/// ```
#[derive(Clone)]
pub struct Error(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    message: String,
    code: Option<u32>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The options, names or columns are invalid. Nothing was sent.
    Options,
    /// A commit cannot be stored as it is. Nothing was sent.
    Commit,
    /// The live schema is not the expected one: see [`Error::drift`].
    Drift,
    /// A temporary fault, such as a lost connection, lasted longer than the retries.
    Unavailable,
    /// The server refused, and will again until the cause is fixed: see [`Error::code`].
    Rejected,
    /// The batcher has shut down, or an earlier commit of the same lane failed. The message says whether
    /// the commit may be stored all the same.
    Stopped,
    /// The application's event store failed, or lacks events.
    EventStore,
    /// A row of a query's result does not fit the Rust type that it is read into.
    Decode,
}

impl Error {
    /// Makes an error, for a connector that reports its own failures in this type. If the message has one of serde's,
    /// it loses the value that serde quotes.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Inner { kind, message: without_quoted_value(message.into()), code: None, source: None }))
    }

    /// Sets what [`source`](std::error::Error::source) returns, unless serde quotes a value in that source.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let source = source.into();
        let mut causes = successors(Some(&*source as &dyn std::error::Error), |cause| cause.source());
        if causes.all(|cause| quoted_value_at(&cause.to_string()).is_none()) {
            Arc::make_mut(&mut self.0).source = Some(source.into());
        }
        self
    }

    /// What the error is about.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// ClickHouse's error code, if the server gave one.
    pub fn code(&self) -> Option<u32> {
        self.0.code
    }

    /// Whether the same call may succeed later, without anything being fixed.
    ///
    /// Writing the same commits again is safe after any error. This method says whether doing so is worthwhile.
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

/// Where a message of serde's starts to quote the value that it has refused. It is the index of the opening quote.
pub(crate) fn quoted_value_at(message: &str) -> Option<usize> {
    let kinds = ["boolean `", "integer `", "floating point `", "character `", "string \""];
    let of_kinds = ["type", "value"].into_iter().flat_map(|what| kinds.map(|kind| format!("invalid {what}: {kind}")));
    let phrases = of_kinds.chain(["variant", "field"].map(|what| format!("unknown {what} `")));
    phrases.filter_map(|phrase| Some(message.find(&phrase)? + phrase.len() - 1)).min()
}

/// The value may contain any text, so everything up to serde's last words goes.
pub(crate) fn without_quoted_value(mut message: String) -> String {
    if let Some(quote) = quoted_value_at(&message) {
        let end = message[quote..].rfind(", expected ").map_or(message.len(), |length| quote + length);
        message.replace_range(quote - 1..end, "");
    }
    message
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

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}

// The source is only ever read, so a panic cannot leave an error half changed.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}
