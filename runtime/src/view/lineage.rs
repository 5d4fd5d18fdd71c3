//! The lineage in a view's comment, which lets old and new writers share the view. The comment is a stored format.

use std::cmp::Ordering;
use std::fmt;

use crate::sql::fingerprint::Fingerprint;

const MARKER: &str = "clickhouse-sink lineage/";
const FORMAT: u64 = 1;
const MAX_DEFINITIONS: usize = 16;

/// One definition of the flat view.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Definition {
    /// The state's `revision`.
    pub revision: u32,
    /// The fingerprint of the view's `SELECT`.
    pub fingerprint: Fingerprint,
}

impl Definition {
    /// The definition with this revision and fingerprint.
    pub const fn new(revision: u32, fingerprint: Fingerprint) -> Self {
        Self { revision, fingerprint }
    }

    fn parse(text: &str) -> Option<Self> {
        let (revision, fingerprint) = text.split_once(':')?;
        Some(Self::new(revision.parse().ok()?, Fingerprint::parse(fingerprint)?))
    }
}

impl fmt::Display for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.revision, self.fingerprint)
    }
}

/// The occasion on which a writer checks the view.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Occasion {
    /// The writer has just started.
    StartUp,
    /// The writer has been running, and checks the schema again.
    Recheck,
}

/// What a writer does about the flat view.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ViewAction {
    /// Create the view, which is missing.
    Create,
    /// Replace the view, which an older writer defined.
    Replace,
    /// Do nothing: the view already has this writer's definition.
    Nothing,
    /// Leave the view: a newer writer defined it, or another writer of the same revision has replaced it.
    Leave,
    /// Leave the view and fail: the view was written by hand.
    Refuse,
}

/// The last 16 definitions that the flat view has had, as its comment keeps them.
///
/// | If the view | Then a writer |
/// |---|---|
/// | is missing | creates the view |
/// | has a lower revision than the writer | replaces the view |
/// | has a higher revision than the writer, or a comment in a later release's format | leaves the view, and keeps writing |
/// | has the writer's revision, and its lineage has the writer's definition | leaves the view |
/// | has the writer's revision, and its lineage lacks the writer's definition | replaces the view, at start-up only |
/// | has no lineage, because someone wrote it by hand | leaves the view, and fails with an error that says how to hand the view over to the sink |
///
/// ```
/// use clickhouse_sink::{Definition, Fingerprint, FlatLineage, Occasion, ViewAction};
///
/// let old = Definition::new(0, Fingerprint::of("SELECT 1"));
/// let new = Definition::new(0, Fingerprint::of("SELECT 2"));
/// let comment = FlatLineage::default().followed_by(old).followed_by(new).to_string();
///
/// let live = FlatLineage::parse(&comment);
/// assert_eq!(FlatLineage::decide(Some(&live), old, Occasion::StartUp), ViewAction::Leave);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FlatLineage {
    definitions: Vec<Definition>,
    /// The whole comment, if a later release of this crate wrote it in a format that this release cannot read.
    later_format: Option<String>,
}

impl FlatLineage {
    /// Parses a view's comment. A comment that is not a lineage, or is a damaged lineage, gives no definitions.
    pub fn parse(comment: &str) -> Self {
        let mut words = comment.strip_prefix(MARKER).unwrap_or_default().split_ascii_whitespace();
        match words.next().and_then(|format| format.parse::<u64>().ok()).map(|format| format.cmp(&FORMAT)) {
            Some(Ordering::Equal) => {
                let definitions = words.map(Definition::parse).collect::<Option<_>>();
                Self { definitions: definitions.unwrap_or_default(), later_format: None }
            }
            Some(Ordering::Greater) => Self { definitions: Vec::new(), later_format: Some(comment.to_owned()) },
            Some(Ordering::Less) | None => Self::default(),
        }
    }

    /// The definitions, oldest first. The last is the view's current definition.
    pub fn definitions(&self) -> &[Definition] {
        &self.definitions
    }

    /// The lineage once this writer has replaced the view.
    #[must_use]
    pub fn followed_by(&self, writer: Definition) -> Self {
        let mut definitions: Vec<_> = self.definitions.iter().copied().filter(|known| *known != writer).collect();
        definitions.push(writer);
        definitions.drain(..definitions.len().saturating_sub(MAX_DEFINITIONS));
        Self { definitions, later_format: None }
    }

    /// What a writer does about a view with this lineage. Pass `None` if the view does not exist.
    pub fn decide(view: Option<&Self>, writer: Definition, occasion: Occasion) -> ViewAction {
        let Some(view) = view else { return ViewAction::Create };
        let Some(live) = view.definitions.last() else {
            return if view.later_format.is_some() { ViewAction::Leave } else { ViewAction::Refuse };
        };
        match live.revision.cmp(&writer.revision) {
            Ordering::Less => ViewAction::Replace,
            Ordering::Greater => ViewAction::Leave,
            Ordering::Equal if *live == writer => ViewAction::Nothing,
            Ordering::Equal if view.definitions.contains(&writer) => ViewAction::Leave,
            // A race can drop a writer from the lineage. If a recheck replaced the view, two such writers would keep
            // replacing each other's view for ever.
            Ordering::Equal if occasion == Occasion::Recheck => ViewAction::Leave,
            Ordering::Equal => ViewAction::Replace,
        }
    }
}

impl fmt::Display for FlatLineage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(comment) = &self.later_format {
            return f.write_str(comment);
        }
        write!(f, "{MARKER}{FORMAT}")?;
        self.definitions.iter().try_for_each(|definition| write!(f, " {definition}"))
    }
}

#[cfg(test)]
mod tests {
    use super::Occasion::{Recheck, StartUp};
    use super::ViewAction::{Create, Leave, Nothing, Refuse, Replace};
    use super::*;

    fn definition(revision: u32, select: &str) -> Definition {
        Definition::new(revision, Fingerprint::of(select))
    }

    fn lineage(definitions: &[Definition]) -> FlatLineage {
        definitions.iter().fold(FlatLineage::default(), |lineage, definition| lineage.followed_by(*definition))
    }

    #[test]
    fn the_decision_table() {
        let (writer, peer) = (definition(5, "ours"), definition(5, "theirs"));
        let table = [
            (None, [Create, Create]),
            (Some(FlatLineage::parse("Written for the finance team")), [Refuse, Refuse]),
            (Some(FlatLineage::parse("")), [Refuse, Refuse]),
            (Some(FlatLineage::parse("clickhouse-sink lineage/2 {whatever}")), [Leave, Leave]),
            (Some(lineage(&[writer, definition(6, "ours")])), [Leave, Leave]),
            (Some(lineage(&[writer, definition(4, "theirs")])), [Replace, Replace]),
            (Some(lineage(&[peer, writer])), [Nothing, Nothing]),
            (Some(lineage(&[writer, peer])), [Leave, Leave]),
            (Some(lineage(&[peer])), [Replace, Leave]),
        ];
        for (view, actions) in table {
            assert_eq!(
                [StartUp, Recheck].map(|when| FlatLineage::decide(view.as_ref(), writer, when)),
                actions,
                "{view:?}"
            );
        }
    }

    #[test]
    fn it_keeps_the_last_sixteen_with_the_writer_last() {
        let all: Vec<_> = (0..20).map(|number| definition(number, "select")).collect();
        let kept = lineage(&all);
        assert_eq!(kept.definitions(), &all[4..]);
        assert_eq!(kept.followed_by(all[4]).definitions(), [&all[5..], &all[4..5]].concat());
        assert_eq!(FlatLineage::parse(&kept.to_string()), kept);
    }

    #[test]
    fn any_comment_parses_and_what_it_prints_parses_alike() {
        let mut rng = fastrand::Rng::with_seed(2);
        let comment: Vec<char> =
            lineage(&[definition(1, "a"), definition(u32::MAX, "b")]).to_string().chars().collect();
        for _ in 0..5000 {
            let mut damaged = comment.clone();
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(..damaged.len());
                damaged.splice(at..=at, rng.choice(["", " ", ":", "9", "99", "é", "+", "\0"]).unwrap().chars());
            }
            let parsed = FlatLineage::parse(&String::from_iter(damaged));
            assert_eq!(FlatLineage::parse(&parsed.to_string()), parsed);
        }
    }
}
