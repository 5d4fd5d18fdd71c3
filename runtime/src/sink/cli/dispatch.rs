//! From the arguments to a command's work.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use clap::Parser;
use serde_json::json;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::arguments::{Command, Program};
use super::console::{Outcome, Outcomes, Report, print};
use super::{amend, plan, run, status, strays, verify};
use crate::dbt::sources;
use crate::sink::pipeline::builder::Pipeline;

impl Pipeline {
    /// Runs the command that the process's arguments name, such as `run`, `status` or `plan`. Return its result from
    /// `main`.
    ///
    /// Unless the program has a `tracing` subscriber, this installs one that logs to standard error, and obeys
    /// `RUST_LOG`.
    pub async fn cli(&self) -> ExitCode {
        let Program { json, command } = match Program::try_parse() {
            Ok(program) => program,
            Err(usage) => {
                let _ = usage.print();
                return ExitCode::from(if usage.use_stderr() { Outcome::WrongArguments } else { Outcome::Yes } as u8);
            }
        };
        let level = if matches!(command, Command::Run(_)) { Level::INFO } else { Level::WARN };
        let filter = std::env::var("RUST_LOG").ok().and_then(|targets| targets.parse().ok());
        let log = tracing_subscriber::fmt::layer()
            .with_writer(io::stderr)
            .with_target(false)
            .with_ansi(io::stderr().is_terminal());
        let _ = tracing_subscriber::registry()
            .with(filter.unwrap_or_else(|| Targets::new().with_default(level)))
            .with(log)
            .try_init();
        print(self.report(&command).await, json || command.wants_json())
    }

    /// Runs a [`Command`] that a `clap` program of your own has parsed. It installs no `tracing` subscriber.
    pub async fn execute(&self, command: Command) -> ExitCode {
        print(self.report(&command).await, command.wants_json())
    }

    async fn report(&self, command: &Command) -> Outcomes<Report> {
        let schemas = self.schemas()?;
        match command {
            Command::Run(_) => run::run(self).await,
            Command::Status(_) => status::status(self).await,
            Command::Plan(arguments) => plan::plan(self, arguments).await,
            Command::Apply(arguments) => plan::apply(self, arguments).await,
            Command::Verify(arguments) => verify::verify(self, arguments).await,
            Command::Refold(arguments) => amend::refold(self, arguments).await,
            Command::Erase(arguments) => amend::erase(self, arguments).await,
            Command::Retire(arguments) => strays::retire(self, arguments).await,
            Command::Dbt(_) => {
                let text = sources(&Vec::from_iter(&schemas));
                Ok(Report { json: json!({ "yaml": text }), text, ..Report::default() })
            }
        }
    }
}
