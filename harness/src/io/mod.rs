//! The user's files and terminal.

pub mod chart;
pub mod data_file;
mod file;
pub mod output;
#[cfg(unix)]
pub mod signals;
pub mod text;
