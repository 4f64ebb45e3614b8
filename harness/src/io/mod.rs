//! The user's files and terminal.

pub mod data_file;
mod file;
pub mod output;
#[cfg(unix)]
pub mod signals;
pub mod text;
