//! A frontend is a member of the catalog's Raft group, and runs sessions' statements. The leader also decides when
//! backends flush, compact, index, copy and delete. It reaches data only through [`hearth_rpc::Backend`].

mod auth;
mod backpressure;
mod backup;
mod cluster;
mod frontend;
mod job;
mod load;
mod login;
mod maintenance;
mod metadata;
mod node;
pub mod observe;
mod options;
mod processes;
mod search;
mod session;
mod statements;
mod throttle;
mod user_variables;
mod variables;
mod write;

pub use auth::Credential;
pub use frontend::Frontend;
pub use hearth_catalog::{Need, Privilege};
pub use hearth_query::{
    plan::ResultColumn,
    rows::to_texts,
    text::{Param, is_terminated, quote_name, quote_string, split_statements, with_hex_literals},
    time_zone,
};
pub use load::{IfExists, LISTED_REJECTS_MAX, LoadFiles, LoadReport, LoadRequest, Merge, Tally, Update};
pub use login::Login;
pub use metadata::TableInfo;
pub use options::FrontendOptions;
pub use session::{Done, Outcome, Prepared, Session};

/// Clients parse the leading numbers to decide what to send.
pub const SERVER_VERSION: &str = concat!("8.0.33-hearth-", env!("CARGO_PKG_VERSION"));
