//! The audit log on disk: lines of JSON, each sealed into a hash chain, in a live file and its rotated ones.
//!
//! All of it is synchronous, and runs in flat memory.

mod cursor;
mod entry;
mod error;
mod files;
mod filter;
mod lines;
mod reader;
mod seal;
mod tasks;

pub use cursor::Cursor;
pub use entry::{Action, Entry, Outcome};
pub use error::Error;
pub use files::{is_stream, rotated_files};
pub use filter::Filter;
pub use reader::{Item, Reader};
pub use tasks::{Counts, Task, Tasks};
