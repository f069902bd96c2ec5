//! Sessions and slow statements stay on their own frontend, and are asked for when a statement reads them. In each
//! request, `owner` is the only user whose entries count, or `None` for an administrator.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use hearth_catalog::Role;
use hearth_rpc::net::{Lane, Request, Routes};
use hearth_types::{Error, NodeId, Result};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::Slow;
use crate::{node::Node, processes::Listed};

const ANSWER_WAIT_MAX: Duration = Duration::from_secs(2);

pub(crate) trait Question: Request + Sync {
    fn answer(&self, node: &Node) -> Result<Self::Reply>;
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Sessions {
    pub owner: Option<String>,
}

impl Request for Sessions {
    const PATH: &str = "/hearth.Frontend/Sessions";
    const LANE: Lane = Lane::Data;
    type Reply = Vec<Listed>;
}

impl Question for Sessions {
    fn answer(&self, node: &Node) -> Result<Vec<Listed>> {
        Ok(node.processes.list(self.owner.as_deref()))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SlowStatements {
    pub owner: Option<String>,
}

impl Request for SlowStatements {
    const PATH: &str = "/hearth.Frontend/SlowStatements";
    const LANE: Lane = Lane::Data;
    type Reply = Vec<Slow>;
}

impl Question for SlowStatements {
    fn answer(&self, node: &Node) -> Result<Vec<Slow>> {
        Ok(node.processes.history.slow(self.owner.as_deref()))
    }
}

/// Answered with whether the session is there.
#[derive(Serialize, Deserialize)]
pub(crate) struct Kill {
    pub owner: Option<String>,
    pub id: u32,
    pub only_query: bool,
}

impl Request for Kill {
    const PATH: &str = "/hearth.Frontend/Kill";
    const LANE: Lane = Lane::Data;
    type Reply = bool;
}

impl Question for Kill {
    fn answer(&self, node: &Node) -> Result<bool> {
        node.processes.kill(self.id, self.only_query, self.owner.as_deref())
    }
}

pub(crate) fn add_routes(node: &Arc<Node>, routes: &mut Routes) {
    routes.unary(node, async |node, question: Sessions| question.answer(&node));
    routes.unary(node, async |node, question: SlowStatements| question.answer(&node));
    routes.unary(node, async |node, question: Kill| question.answer(&node));
}

pub(crate) async fn ask<Q: Question>(node: &Node, frontend: NodeId, question: &Q) -> Result<Q::Reply> {
    if frontend == node.network.node() {
        return question.answer(node);
    }
    let late = || Error::node_lost(format_args!("Frontend {frontend} did not answer within {ANSWER_WAIT_MAX:?}"));
    timeout(ANSWER_WAIT_MAX, node.network.call(frontend, question)).await.map_err(|_| late())?
}

pub(crate) async fn ask_all<Q: Question>(node: &Node, question: &Q) -> Vec<(NodeId, Result<Q::Reply>)> {
    let frontends: Vec<_> = node.machine.current().nodes(Role::Frontend).collect();
    let answers = join_all(frontends.iter().map(|&frontend| ask(node, frontend, question))).await;
    frontends.into_iter().zip(answers).collect()
}
