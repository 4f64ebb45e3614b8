//! The user's files and terminal.

pub mod data_file;
pub mod output;
pub mod text;
