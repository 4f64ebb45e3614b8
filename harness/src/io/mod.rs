//! The user's text files and terminal.

pub mod output;
pub mod text;
