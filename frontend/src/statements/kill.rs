//! KILL.

use hearth_types::Result;

use super::Run;

impl Run {
    pub(super) async fn kill(&self, connection_id: u32, only_query: bool) -> Result<()> {
        self.node.processes.kill(connection_id, only_query)
    }
}
