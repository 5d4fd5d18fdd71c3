//! Checks that a source keeps the rules that a follower relies on.

use std::collections::HashSet;

use crate::commit::builder::Commit;
use crate::commit::row::digest::Digest;
use crate::sink::follower::read::read;
use crate::sink::follower::source::Source;

/// Reads a source to its end, checks that it can be followed, and returns its commits in the order of reading. Nothing
/// may write to the store meanwhile.
///
/// ```
/// # use clickhouse_sink::{ClickHouseSink, Fold, SinkEvent};
/// # #[derive(Default, serde::Serialize, ClickHouseSink)]
/// # #[sink(context = "bank", aggregate = "account")]
/// # struct Account { balance_cents: i64 }
/// # #[derive(serde::Serialize, serde::Deserialize, SinkEvent)]
/// # struct Booked { cents: i64 }
/// # impl Fold for Account {
/// #     type Event = Booked;
/// #     fn apply(&mut self, event: &Booked) { self.balance_cents += event.cents; }
/// # }
/// use clickhouse_sink::{FoldSource, RecordedEvent, testing::assert_source};
///
/// # #[tokio::main]
/// # async fn main() {
/// let booked = |version| RecordedEvent::new("savings", version, std::time::UNIX_EPOCH, r#"{"cents": 250}"#);
/// let commits = assert_source(FoldSource::<Account, _>::new(vec![booked(1), booked(2)])).await;
/// assert_eq!(commits[1].state_json(), r#"{"balance_cents":500}"#);
/// # }
/// ```
///
/// # Panics
///
/// If a read fails, a position comes twice, or reading again from any position gives other commits than before. Pages
/// may have other sizes the second time.
pub async fn assert_source<T>(mut source: impl Source<T>) -> Vec<Commit<T>> {
    // Each position, with the number of commits before it.
    let (mut commits, mut places, mut seen) = (Vec::new(), vec![(None, 0)], HashSet::new());
    let mut reader = Reader { source: &mut source, position: None, is_at_end: false };
    while let Some(page) = reader.next().await {
        commits.extend(page);
        assert!(seen.insert(reader.position.clone()), "the position {:?} comes twice", reader.position);
        places.push((reader.position.clone(), commits.len()));
    }

    // Going backwards shows a source that keeps something from its last read.
    let mut end = None;
    for (position, start) in places.into_iter().rev() {
        let (mut again, mut reader) =
            (Vec::new(), Reader { source: &mut source, position: position.clone(), is_at_end: false });
        while start + again.len() < end.unwrap_or(start + 1) {
            let Some(page) = reader.next().await else { break };
            again.extend(page);
        }
        for at in 0..again.len().max(end.unwrap_or(start) - start) {
            if let Some(difference) = difference(commits.get(start + at), again.get(at)) {
                panic!("reading again after the position {position:?} gives {difference}");
            }
        }
        end = Some(start);
    }
    commits
}

struct Reader<'a, S> {
    source: &'a mut S,
    position: Option<String>,
    is_at_end: bool,
}

impl<S> Reader<'_, S> {
    /// The next page's commits, unless the source has ended.
    async fn next<T>(&mut self) -> Option<Vec<Commit<T>>>
    where
        S: Source<T>,
    {
        (!self.is_at_end).then_some(())?;
        let page = read(self.source, self.position.as_deref()).await.unwrap_or_else(|error| panic!("{error}"));
        let position = page.position().filter(|position| self.position.as_deref() != Some(position))?;
        (self.position, self.is_at_end) = (Some(position.to_owned()), page.is_last());
        Some(page.commits)
    }
}

fn difference<T>(first: Option<&Commit<T>>, again: Option<&Commit<T>>) -> Option<String> {
    let id = |commit: Option<&Commit<T>>| commit.map_or_else(|| "nothing".to_owned(), Commit::commit_id);
    match first.zip(again).filter(|_| id(first) == id(again)) {
        None => Some(format!("{} where the first read gave {}", id(again), id(first))),
        Some((first, again)) => {
            let digest = |commit: &Commit<T>| Digest::of(&commit.row.as_row(), &commit.row.sets);
            let parts = digest(first).differences(&digest(again));
            (!parts.is_empty()).then(|| format!("{} with a change in its {}", first.commit_id(), parts.join(", ")))
        }
    }
}
