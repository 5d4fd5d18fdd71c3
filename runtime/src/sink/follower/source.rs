//! What an application implements to be followed.

use std::fmt;

use crate::commit::builder::Commit;
use crate::error::Error;
use crate::sink::block::row_buffer::RowBuffer;
use crate::sink::fold::folder::{Folder, Read};
use crate::sink::fold::rules::Fault;

/// An event store, as a [`Follower`](crate::Follower) reads it.
///
/// The follower is up to date when a read returns `Page::caught_up()` or `Page::last(..)`. If your store is so busy
/// that no read comes back empty, return `Page::last` for the page that reaches the end of the store. `caught_up()` and
/// a rebuild both wait for such a read.
///
/// ```
/// use clickhouse_sink::{Commit, Page, Source};
///
/// struct Journal<T>(Vec<Commit<T>>);
///
/// impl<T: 'static> Source<T> for Journal<T> {
///     type Error = std::num::ParseIntError;
///
///     async fn read(&mut self, after: Option<&str>) -> Result<Page<T>, Self::Error> {
///         let start = after.map_or(Ok(0), str::parse)?;
///         let Some(unread) = self.0.get(start..) else { return Ok(Page::unknown_position()) };
///         let commits = Vec::from_iter(unread.iter().take(1000).cloned());
///         let end = start + commits.len();
///         Ok(if commits.is_empty() { Page::caught_up() } else { Page::new(commits, end.to_string()) })
///     }
/// }
/// ```
pub trait Source<T>: Send + 'static {
    /// Why a read failed.
    type Error: Into<Box<dyn std::error::Error + Send + Sync>>;

    /// The commits after a position, which is any text that the store understands. `None` is the start.
    ///
    /// No commit may later appear before a position that was returned. The follower may ask for any earlier
    /// position again. It drops the future when it stops, and when a read takes longer than the sink's
    /// [`request_timeout`](crate::SinkOptions::request_timeout). The next read then gets twice that time.
    ///
    /// # Errors
    ///
    /// The follower retries for as long as it takes, unless the error [is permanent](Self::is_permanent).
    fn read(&mut self, after: Option<&str>) -> impl Future<Output = Result<Page<T>, Self::Error>> + Send;

    /// Whether reading again cannot help, as with an event that does not deserialize. The follower then
    /// stops. It also stops if the error comes from making a [`Commit`], directly or as a cause.
    fn is_permanent(&self, error: &Self::Error) -> bool {
        let _ = error;
        false
    }

    /// Drops whatever the source keeps from earlier reads, such as a cache of states. The follower calls this before it
    /// reads again from its saved position, as after an erasure.
    fn forget(&mut self) {}

    /// For a fold, a reader that goes on past the streams that it cannot fold.
    #[doc(hidden)]
    fn __folder(&self) -> Option<Folder> {
        None
    }
}

/// A page's commits come in any order, and may include those of later events.
impl Source<()> for Folder {
    type Error = Error;

    async fn read(&mut self, after: Option<&str>) -> Result<Page<()>, Error> {
        Ok(Page::of_fold(Self::read(self, after).await?, |commits| Page::new(commits, "")))
    }

    fn is_permanent(&self, error: &Error) -> bool {
        !error.is_transient()
    }

    fn forget(&mut self) {
        Self::forget(self);
    }
}

/// What one [`Source::read`] found.
#[must_use]
pub struct Page<T> {
    pub(crate) commits: Vec<Commit<T>>,
    /// The commits of a fold that a follower reads.
    pub(super) rows: RowBuffer,
    /// The streams that have events in this page, and no commits for them.
    pub(crate) faults: Vec<Fault>,
    /// `None` if there was nothing to read.
    pub(super) position: Option<String>,
    pub(super) is_last: bool,
    pub(super) knows_position: bool,
    /// Says why the source is empty although its store is not.
    pub(super) notice: Option<String>,
}

impl<T> Page<T> {
    /// These commits, and the position after them. There may be no commit, if the store had only other
    /// aggregates' events up to there.
    pub fn new(commits: Vec<Commit<T>>, position: impl Into<String>) -> Self {
        Self { commits, position: Some(position.into()), is_last: false, ..Self::caught_up() }
    }

    /// Like [`new`](Self::new), for when the store had nothing after these commits. This saves a read, and lets
    /// the follower become up to date with a store that is never idle.
    pub fn last(commits: Vec<Commit<T>>, position: impl Into<String>) -> Self {
        Self { is_last: true, ..Self::new(commits, position) }
    }

    /// The store has nothing after that position yet.
    pub fn caught_up() -> Self {
        Self {
            commits: Vec::new(),
            rows: RowBuffer::default(),
            faults: Vec::new(),
            position: None,
            is_last: true,
            knows_position: true,
            notice: None,
        }
    }

    /// The store has not come as far as that position, as after a restore from a backup. The tables may then have
    /// commits that the store lacks, so the follower stops until you raise its
    /// [`generation`](crate::FollowOptions::generation).
    pub fn unknown_position() -> Self {
        Self { knows_position: false, ..Self::caught_up() }
    }

    /// The page's commits.
    pub fn commits(&self) -> &[Commit<T>] {
        &self.commits
    }

    /// The position after the commits. It is `None` if there was nothing to read.
    pub fn position(&self) -> Option<&str> {
        self.position.as_deref()
    }

    /// Whether the store had nothing after this page.
    pub fn is_last(&self) -> bool {
        self.is_last
    }

    /// Whether this page is [`unknown_position`](Self::unknown_position).
    pub fn is_unknown_position(&self) -> bool {
        !self.knows_position
    }

    /// `with_commits` makes a page that has only the fold's commits.
    pub(crate) fn of_fold<C>(read: Read<(C, Vec<Fault>)>, with_commits: impl FnOnce(C) -> Self) -> Self {
        match read {
            Read::Page { content: (commits, faults), position, is_last } => {
                Self { faults, is_last, position: Some(position), ..with_commits(commits) }
            }
            Read::CaughtUp(notice) => Self { notice, ..Self::caught_up() },
            Read::UnknownPosition => Self::unknown_position(),
        }
    }

    pub(crate) fn cast<U>(self) -> Page<U> {
        let Self { commits, rows, faults, position, is_last, knows_position, notice } = self;
        Page {
            commits: commits.into_iter().map(Commit::cast).collect(),
            rows,
            faults,
            position,
            is_last,
            knows_position,
            notice,
        }
    }
}

impl<T> fmt::Debug for Page<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Page").field("commits", &self.commits.len()).field("position", &self.position).finish()
    }
}
