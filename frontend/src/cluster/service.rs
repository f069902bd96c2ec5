//! The calls that a frontend answers.

use std::sync::Arc;

use bytes::Bytes;
use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use hearth_catalog::{Command, Copies, Member};
use hearth_consensus::{SendError, Transport};
use hearth_rpc::{
    FetchTail,
    net::{CallError, Card, Join, Joined, Lane, Network, Request, Routes},
};
use hearth_types::{Error, NodeId, Result, TailPiece, Version, tier::Object};
use serde::{Deserialize, Serialize};

use super::members::publish_roster;
use crate::{
    maintenance::{self, Maintain},
    node::{Node, Phase},
};

const NODES_MAX: usize = 256;

#[derive(Serialize, Deserialize)]
struct RaftMessage(Bytes);

impl Request for RaftMessage {
    const PATH: &str = "/hearth.Frontend/Raft";
    const LANE: Lane = Lane::Control;
    type Reply = Bytes;
}

pub(super) struct RaftTransport(pub Arc<Network>);

impl Transport for RaftTransport {
    fn send(&self, to: NodeId, message: Bytes) -> BoxFuture<'static, Result<Bytes, SendError>> {
        let failure = |CallError { error, may_have_arrived, .. }| SendError { cause: error, may_have_arrived };
        self.0.try_call(to, &RaftMessage(message)).map_err(failure).boxed()
    }
}

/// The collector asks which of these copies no snapshot on that frontend needs.
#[derive(Serialize, Deserialize)]
pub(crate) struct KeepGarbage(pub Copies);

impl Request for KeepGarbage {
    const PATH: &str = "/hearth.Frontend/KeepGarbage";
    const LANE: Lane = Lane::Data;
    type Reply = Copies;
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Ask {
    /// Succeeds if that frontend can read the object.
    Find(Object),
    /// See [`maintenance::erase`].
    Erase(Version),
}

impl Request for Ask {
    const PATH: &str = "/hearth.Frontend/Ask";
    const LANE: Lane = Lane::Data;
    type Reply = ();
}

pub(crate) async fn ask(node: &Node, frontend: NodeId, request: Ask) -> Result<()> {
    if frontend == node.network.node() {
        return answer(node, request).await;
    }
    node.network.call(frontend, &request).await.map_err(|error| error.context(format_args!("Frontend {frontend}")))
}

async fn answer(node: &Node, request: Ask) -> Result<()> {
    match request {
        Ask::Find(Object { resource, key }) => {
            node.in_bucket(&resource, move |bucket| bucket.read(&key)).await.map(drop)
        }
        Ask::Erase(version) => maintenance::erase(node, version).await,
    }
}

pub(crate) fn add_routes(node: &Arc<Node>, routes: &mut Routes) {
    routes.unary(node, async |node, RaftMessage(message)| node.group.receive(message).await);
    super::state::add_routes(node, routes);
    node.processes.attach(node);
    crate::observe::survey::add_routes(node, routes);
    routes.unary(node, async |node, request: Join| join(&node, request).await);
    routes.unary(node, async |node, request: Ask| answer(&node, request).await);
    routes.unary(node, async |node, request: FetchTail| tail(&node, request));
    routes.unary(node, async |node, KeepGarbage(mut copies)| {
        node.group.read_barrier().await?;
        let needed = node.machine.needed();
        copies.retain(|&(file, backend)| !needed.contains(file, backend));
        Ok(copies)
    });
    routes.unary(node, async |node, request: Maintain| {
        node.clone().threads.spawn(async move { maintenance::run_here(&node, &request).await }).await?
    });
}

async fn join(node: &Node, Join { token, card }: Join) -> Result<Joined> {
    if *node.phase.borrow() != Phase::Serving {
        return Err(Error::unavailable("it is starting or stopping"));
    }
    if node.snapshot().await?.members.len() >= NODES_MAX {
        return Err(Error::invalid(format_args!("a cluster has at most {NODES_MAX} nodes: drop those that are gone")));
    }
    node.commit(Command::Join(Member::new(token, card.roles.frontend, card.roles.backend))).await?;
    let catalog = node.machine.current();
    let id = catalog.member_with(token).ok_or_else(|| Error::unavailable("the node was dropped as it joined"))?;
    publish_roster(node);
    node.network.learn(&[Card { node: id, ..card }], &Default::default());
    Ok(Joined { cluster: catalog.cluster, node: id, cards: node.network.cards() })
}

/// The statement that needs the pieces still holds a catalog that has them.
fn tail(node: &Node, FetchTail { table, tablet, first, positions }: FetchTail) -> Result<Vec<TailPiece>> {
    let pieces = node.machine.held().into_iter().find_map(|catalog| {
        let tail = &catalog.tables.get(&table)?.tablets.get(&tablet)?.tail;
        let has_them = tail.front()?.version == first && tail.len() >= positions.end;
        has_them.then(|| tail.iter().take(positions.end).skip(positions.start).cloned().collect())
    });
    pieces.ok_or_else(|| Error::unavailable("the statement's snapshot has been released"))
}
