//! The catalog decides what is visible: databases, tables, each tablet's segments and its tail. It also lists
//! the cluster's nodes, which of them hold each file, and the users with what they may do.
//!
//! It is a pure state machine. One [`Command`] is one commit, applied whole or refused, with no clock, randomness
//! or I/O. A [`Catalog`] is an immutable value, and holding one keeps the files that it names.

mod accounts;
mod alter;
mod cluster;
mod command;
mod conflicts;
mod ddl;
mod history;
mod jobs;
mod labels;
mod machine;
mod model;
mod placement;
mod privilege;
mod restore;
mod rights;
mod storage;
mod swap;
#[cfg(test)]
mod tests;
mod write;

pub use accounts::{Account, AccountChange, Accounts, PasswordHash, ROOT};
pub use alter::Alter;
pub use cluster::{Member, Role, Standing};
pub use command::{Change, Command, Swap};
pub use conflicts::write_conflict;
pub use jobs::Lease;
pub use labels::Label;
pub use machine::{CatalogMachine, Needed, OBJECT_STORE};
pub use model::{AutoIncrement, Catalog, Database, Table, View};
pub use placement::{Copies, Replicate};
pub use privilege::{Object, Privilege};
pub use restore::{Counters, Restore};
pub use rights::{Need, Rights};
pub use storage::{LakeKey, Storage, lake_key};
pub use write::{TableWrite, Write};
