//! A pipeline as a program, with commands for operators.

mod amend;
pub(crate) mod arguments;
mod console;
mod dispatch;
mod plan;
mod readers;
mod run;
mod status;
mod strays;
mod verify;
