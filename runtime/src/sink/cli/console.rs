//! Reports, questions and progress. Only a report goes to standard output.

use std::io::{self, IsTerminal, Write};
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressState, ProgressStyle};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use crate::error::{Error, ErrorKind};
use crate::model::aggregate::AggregateType;

/// How often a bar is drawn, and how often a plain line is printed.
const TICK: Duration = Duration::from_millis(200);
const LINE_INTERVAL: Duration = Duration::from_secs(5);
/// Work that ends sooner prints no line.
const FIRST_LINE: Duration = Duration::from_secs(1);
const WIDTH: usize = 80;

/// Each is its own exit code.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outcome {
    #[default]
    Yes = 0,
    No = 1,
    WrongArguments = 2,
    Failed = 3,
}

#[derive(Default)]
pub(super) struct Report {
    pub(super) text: String,
    pub(super) json: Value,
    pub(super) outcome: Outcome,
}

/// Why a command has no report.
pub(super) struct Stop(pub(super) Outcome, pub(super) String);

pub(super) type Outcomes<T> = Result<T, Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self(
            if error.kind() == ErrorKind::Options { Outcome::WrongArguments } else { Outcome::Failed },
            error.to_string(),
        )
    }
}

impl Report {
    /// Adds a paragraph. The further lines of an indented one are indented a little more.
    pub(super) fn line(&mut self, indent: usize, text: impl AsRef<str>) {
        let (first, rest) = (" ".repeat(indent), " ".repeat(indent + indent.min(2)));
        let options = textwrap::Options::new(WIDTH).initial_indent(&first).subsequent_indent(&rest);
        self.text += &textwrap::fill(
            text.as_ref(),
            options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation),
        );
        self.text.push('\n');
    }
}

/// A closed pipe is no failure of the command.
pub(super) fn print(report: Outcomes<Report>, as_json: bool) -> ExitCode {
    let (mut stdout, mut stderr) = (io::stdout(), io::stderr());
    let _ = match &report {
        Ok(Report { json, .. }) if as_json => writeln!(stdout, "{json:#}"),
        Ok(Report { text, .. }) => write!(stdout, "{text}"),
        Err(Stop(_, message)) if as_json => writeln!(stdout, "{:#}", json!({ "error": message })),
        Err(Stop(_, message)) => writeln!(stderr, "error: {message}"),
    };
    ExitCode::from(report.map_or_else(|Stop(outcome, _)| outcome, |report| report.outcome) as u8)
}

/// Returns once the operator has agreed to a deletion, which the text describes as in "drop 3 tables".
pub(super) fn confirm(has_agreed: bool, deletion: &str) -> Outcomes<()> {
    if has_agreed {
        return Ok(());
    } else if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Err(Stop(Outcome::No, format!("this would {deletion}: add `--yes` to go on")));
    }
    let (_, mut answer) = (write!(io::stderr(), "This will {deletion}.\nGo on? [y/N] "), String::new());
    match io::stdin().read_line(&mut answer).map(|_| answer.trim().to_lowercase()).as_deref() {
        Ok("y" | "yes") => Ok(()),
        _ => Err(Stop(Outcome::No, "nothing was changed".to_owned())),
    }
}

/// Shows how far the work has come. `progress` gives the things done, and about how many there are, or 0 if that is not
/// known.
pub(super) async fn with_progress<T>(
    (aggregate, things): (&AggregateType, &str),
    progress: impl Fn() -> (u64, u64),
    work: impl Future<Output = T>,
) -> T {
    let (bar, mut work, mut line_at) = (ProgressBar::no_length(), pin!(work), Instant::now() + FIRST_LINE);
    let style = |template| {
        let rate = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            _ = write!(out, "{}/s", HumanCount(state.per_sec() as u64))
        };
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()).with_key("rate", rate)
    };
    bar.set_prefix(aggregate.to_string());
    bar.set_message(things.to_owned());
    loop {
        let (done, total) = progress();
        bar.set_style(match (done, total) {
            (0, 0) => style("{prefix} {spinner} {elapsed}"),
            (_, 0) => style("{prefix} {spinner} {human_pos} {msg}, {rate}"),
            _ => style("{prefix} {wide_bar} {percent:>3}%, {rate}, {eta} left"),
        });
        bar.update(|state| (state.set_len(total.max(done)), state.set_pos(done)).1);
        if bar.is_hidden() && Instant::now() >= line_at && (done > 0 || bar.elapsed() >= LINE_INTERVAL) {
            let (rate, left) = (HumanCount(bar.per_sec() as u64), HumanDuration(bar.eta()));
            let _ = match (done, total) {
                (0, _) => writeln!(io::stderr(), "{aggregate}: working for {}", HumanDuration(bar.elapsed())),
                (_, 0) => writeln!(io::stderr(), "{aggregate}: {} {things}, {rate}/s", HumanCount(done)),
                _ => writeln!(
                    io::stderr(),
                    "{aggregate}: {} of {} {things}, {rate}/s, {left} left",
                    HumanCount(done),
                    HumanCount(total)
                ),
            };
            line_at = Instant::now() + LINE_INTERVAL;
        }
        if let Ok(outcome) = timeout(TICK, &mut work).await {
            bar.finish_and_clear();
            return outcome;
        }
    }
}

/// As in "1 table" and "2 tables".
pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number as u64), if number == 1 { "" } else { "s" })
}

/// The one aggregate that has this name, with or without its context.
pub(super) fn find<'a, T>(all: &'a [T], name: &str, type_of: impl Fn(&T) -> &AggregateType) -> Outcomes<&'a T> {
    let has_name = |ty: &AggregateType| {
        let name = name.trim();
        name == ty.aggregate()
            || name == ty.name("")
            || ["/", "."].iter().any(|it| name == [ty.context(), ty.aggregate()].join(it))
    };
    let names = |all: Vec<&T>| Vec::from_iter(all.into_iter().map(|it| type_of(it).to_string())).join(", ");
    let message = match Vec::from_iter(all.iter().filter(|it| has_name(type_of(it))))[..] {
        [one] => return Ok(one),
        [] if all.is_empty() => format!("there is no aggregate {name:?}"),
        [] => format!("there is no aggregate {name:?}: name one of {}", names(all.iter().collect())),
        ref several => format!("several aggregates are called {name:?}: name one of {}", names(several.to_vec())),
    };
    Err(Stop(Outcome::WrongArguments, message))
}
