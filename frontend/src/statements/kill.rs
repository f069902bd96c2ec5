//! KILL, of a session on any frontend.

use hearth_catalog::Role;
use hearth_types::{Code, Error, Result};

use super::Run;
use crate::{
    observe::survey::{Kill, ask},
    processes::may_have_issued,
};

impl Run {
    /// The only user whose sessions and statements this one may see and kill, or `None` for all.
    pub(super) fn only_owner(&self) -> Option<String> {
        (!self.is_admin()).then(|| self.state.process.user.to_string())
    }

    pub(super) async fn kill(&self, id: u32, only_query: bool) -> Result<()> {
        let (node, kill) = (&self.node, Kill { owner: self.only_owner(), id, only_query });
        let (own, catalog) = (node.network.node(), node.machine.current());
        let others: Vec<_> =
            catalog.nodes(Role::Frontend).filter(|&other| other != own && may_have_issued(other, id)).collect();
        for frontend in [own].into_iter().chain(others) {
            if ask(node, frontend, &kill).await? {
                return Ok(());
            }
        }
        Err(Error::coded(Code::UNKNOWN_THREAD, format_args!("Unknown thread id: {id}")))
    }
}
