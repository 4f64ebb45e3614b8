//! One module for each command: its `Args`, and a `run` that gives a [`Verdict`].

pub mod apply;
pub mod bench;
pub mod cli;
pub mod cpu;
pub mod fit;
pub mod gate;
mod inventory;
mod model_options;
pub mod options;
pub mod overview;
pub mod report;
pub mod run;
pub mod subset;
pub mod survey;
pub mod verify;

/// How a command that ran to its end turned out. Bad usage or input is an error instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    Passed,
    Failed,
}

impl Verdict {
    pub fn from_passed(passed: bool) -> Self {
        if passed { Self::Passed } else { Self::Failed }
    }
}
