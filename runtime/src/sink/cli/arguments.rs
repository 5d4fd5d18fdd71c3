//! The commands and their arguments.

use clap::{Args, Parser, Subcommand};

const EXIT_CODES: &str = "\
Exit codes:
  0  Done, or the answer is yes
  1  The answer is no, or the command was refused
  2  The arguments are wrong
  3  A server or the store has failed";

/// Keeps typed views in ClickHouse equal to an event store.
#[derive(Parser)]
#[command(name = "pipeline", after_help = EXIT_CODES, arg_required_else_help = true)]
pub(super) struct Program {
    /// Print the report as JSON
    #[arg(long)]
    pub(super) json: bool,
    #[command(subcommand)]
    pub(super) command: Command,
}

/// The commands of a [`Pipeline`](crate::Pipeline), for a `clap` program of your own.
///
/// ```no_run
/// use std::process::ExitCode;
///
/// use clap::Parser;
/// use clickhouse_sink::{Command, Pipeline};
///
/// #[derive(Parser)]
/// enum Shop {
///     /// Serve the web site
///     Serve,
///     /// Operate the copy in ClickHouse
///     #[command(subcommand)]
///     Analytics(Command),
/// }
///
/// async fn run(pipeline: Pipeline) -> ExitCode {
///     match Shop::parse() {
///         Shop::Serve => ExitCode::SUCCESS,
///         Shop::Analytics(command) => pipeline.execute(command).await,
///     }
/// }
/// ```
#[derive(Clone, Debug, Subcommand)]
#[command(about = None, long_about = None)]
#[non_exhaustive]
pub enum Command {
    /// Follow the stores until SIGINT or SIGTERM
    Run(Output),
    /// Say whether each aggregate is current
    Status(Output),
    /// Show what this release would change
    Plan(Plan),
    /// Make the changes that `plan` shows
    Apply(Apply),
    /// Say whether the tables equal the store
    Verify(Verify),
    /// Make aggregates equal to the store: rewrite, add or erase them
    Refold(Refold),
    /// Erase aggregates that the store no longer has
    Erase(Aggregates),
    /// Drop the tables and views of an aggregate that is no longer followed
    Retire(Retire),
    /// Print the sources for dbt
    Dbt(Output),
}

#[derive(Clone, Debug, Args)]
#[command(after_help = EXIT_CODES)]
pub struct Output {
    /// Print the report as JSON
    #[arg(long)]
    pub(super) json: bool,
}

#[derive(Clone, Debug, Args)]
pub struct Consent {
    /// Delete without asking
    #[arg(long, short)]
    pub(super) yes: bool,
    #[command(flatten)]
    pub(super) output: Output,
}

#[derive(Clone, Debug, Args)]
pub struct Plan {
    /// Print the statements
    #[arg(long)]
    pub(super) sql: bool,
    #[command(flatten)]
    pub(super) output: Output,
}

#[derive(Clone, Debug, Args)]
pub struct Apply {
    /// Print the statements too
    #[arg(long)]
    pub(super) sql: bool,
    #[command(flatten)]
    pub(super) consent: Consent,
}

#[derive(Clone, Debug, Args)]
pub struct Verify {
    /// Only this aggregate, as `order` or `sales/order`
    pub(super) aggregate: Option<String>,
    #[command(flatten)]
    pub(super) output: Output,
}

#[derive(Clone, Debug, Args)]
pub struct Aggregates {
    /// The kind of aggregate, as `order` or `sales/order`
    pub(super) aggregate: String,
    /// Without any, or with `-`, each line of standard input is an id
    #[arg(value_name = "ID")]
    pub(super) ids: Vec<String>,
    /// The tenant of these ids
    #[arg(long)]
    pub(super) tenant: Option<String>,
    #[command(flatten)]
    pub(super) consent: Consent,
}

#[derive(Clone, Debug, Args)]
pub struct Refold {
    /// Rebuild the tables from the whole store
    #[arg(long, conflicts_with_all = ["ids", "tenant"])]
    pub(super) all: bool,
    /// Let `--all` remove most of the aggregates
    #[arg(long, requires = "all")]
    pub(super) allow_removal: bool,
    #[command(flatten)]
    pub(super) aggregates: Aggregates,
}

#[derive(Clone, Debug, Args)]
pub struct Retire {
    /// The aggregate, as `status` names it
    pub(super) name: String,
    #[command(flatten)]
    pub(super) consent: Consent,
}

impl Command {
    pub(super) fn wants_json(&self) -> bool {
        match self {
            Self::Run(output) | Self::Status(output) | Self::Dbt(output) => output.json,
            Self::Plan(Plan { output, .. }) | Self::Verify(Verify { output, .. }) => output.json,
            Self::Apply(Apply { consent, .. }) | Self::Retire(Retire { consent, .. }) => consent.output.json,
            Self::Refold(Refold { aggregates, .. }) | Self::Erase(aggregates) => aggregates.consent.output.json,
        }
    }
}
