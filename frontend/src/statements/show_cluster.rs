//! SHOW FRONTENDS, BACKENDS and TABLETS. The first two start with Doris's columns, and work without a quorum, which
//! is when they are needed most. Who is alive is this frontend's own view.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use hearth_catalog::{Catalog, Role, Standing};
use hearth_query::statement::{TableName, Warning};
use hearth_rpc::net::Peer;
use hearth_types::{NodeId, Result, Tablet, codec};
use sha2::{Digest, Sha256};

use super::{
    Run,
    listing::{Cell, table},
};
use crate::{Outcome, maintenance::Health};

const FRESH_WAIT_MAX: Duration = Duration::from_secs(2);

fn flag(is_set: bool) -> Cell {
    is_set.to_string().into()
}

fn port(port: Option<u16>) -> Cell {
    port.map_or(Cell::Null, |port| Cell::Number(port.into()))
}

/// What is known of a node, all of which may be missing.
struct Seen(Option<Peer>);

impl Seen {
    fn host(&self) -> Cell {
        self.0.as_ref().map_or(Cell::Null, |peer| peer.card.host_and_port().0.into())
    }

    fn rpc_port(&self) -> Cell {
        port(self.0.as_ref().and_then(|peer| peer.card.host_and_port().1))
    }

    fn http_port(&self) -> Cell {
        port(self.0.as_ref().and_then(|peer| peer.card.http_port))
    }

    fn alive(&self) -> Cell {
        flag(self.0.as_ref().is_some_and(|peer| peer.failure.is_none()))
    }

    fn release(&self) -> Cell {
        self.0.as_ref().map_or(Cell::Null, |peer| peer.card.release.as_str().into())
    }

    fn trouble(&self) -> Cell {
        match &self.0 {
            None => "its address is unknown".into(),
            Some(Peer { failure: Some((since, error)), .. }) => {
                format!("for {} s: {error}", since.elapsed().as_secs()).into()
            }
            Some(peer) => if peer.status.is_draining { "it is shutting down" } else { "" }.into(),
        }
    }
}

impl Run {
    async fn newest_at_hand(&mut self, role: Role) -> Arc<Catalog> {
        if !matches!(tokio::time::timeout(FRESH_WAIT_MAX, self.node.snapshot()).await, Ok(Ok(_))) {
            self.state.warnings.push(Warning::new("There is no quorum, so this may be out of date"));
        }
        let catalog = self.node.machine.current();
        self.node.network.probe(catalog.nodes(role)).await;
        catalog
    }

    pub(super) async fn show_frontends(&mut self) -> Result<Outcome> {
        let catalog = self.newest_at_hand(Role::Frontend).await;
        let (network, group) = (&self.node.network, self.node.group.members());
        let row = |node: NodeId| {
            let seen = Seen(network.peer(node));
            [
                node.to_string().into(),
                seen.host(),
                seen.rpc_port(),
                seen.http_port(),
                port(seen.0.as_ref().and_then(|peer| peer.card.mysql_port)),
                seen.rpc_port(),
                Cell::Null,
                if group.voters.contains(&node) { "FOLLOWER" } else { "OBSERVER" }.into(),
                flag(group.leader == Some(node)),
                format!("{:032x}", catalog.cluster).into(),
                flag(catalog.standing(node, Role::Frontend) == Some(Standing::Active)),
                seen.alive(),
                seen.trouble(),
                seen.release(),
                if node == network.node() { "Yes" } else { "No" }.into(),
            ]
        };
        #[rustfmt::skip]
        let labels = [
            "Name", "Host", "EditLogPort", "HttpPort", "QueryPort", "RpcPort", "ArrowFlightSqlPort", "Role", "IsMaster",
            "ClusterId", "Join", "Alive", "ErrMsg", "Version", "CurrentConnected",
        ];
        table(labels, catalog.nodes(Role::Frontend).map(row))
    }

    pub(super) async fn show_backends(&mut self) -> Result<Outcome> {
        let catalog = self.newest_at_hand(Role::Backend).await;
        let devices = self.devices(&catalog).await;
        let row = |node: NodeId| {
            let (seen, mut tablets, mut bytes) = (Seen(self.node.network.peer(node)), 0, 0);
            for table in catalog.tables.values() {
                for tablet in table.tablets.values() {
                    let held = table.hot_files_of(tablet).filter(|file| table.holders(file.name).contains(&node));
                    let held: u64 = held.map(|file| file.bytes).sum();
                    tablets += u64::from(held > 0 || table.homes(tablet.id).contains(&node));
                    bytes += held;
                }
            }
            [
                Cell::Number(node.0),
                seen.host(),
                seen.rpc_port(),
                seen.rpc_port(),
                seen.http_port(),
                seen.rpc_port(),
                Cell::Null,
                Cell::Null,
                Cell::Null,
                seen.alive(),
                flag(catalog.standing(node, Role::Backend) == Some(Standing::Leaving)),
                Cell::Number(tablets),
                Cell::Number(bytes),
                seen.trouble(),
                seen.release(),
                Cell::Number(seen.0.as_ref().map_or(0, |peer| peer.card.cores as u64)),
                Cell::Number(seen.0.as_ref().map_or(0, |peer| peer.status.running_calls)),
                devices.get(&node).map_or(Cell::Null, |device| device.cached_bytes.into()),
                devices.get(&node).map_or(Cell::Null, |device| device.name.as_str().into()),
                devices.get(&node).map_or(Cell::Null, |device| device.resident_bytes.into()),
                devices.get(&node).map_or(Cell::Null, |device| device.trouble.clone().unwrap_or_default().into()),
            ]
        };
        #[rustfmt::skip]
        let labels = [
            "BackendId", "Host", "HeartbeatPort", "BePort", "HttpPort", "BrpcPort", "ArrowFlightSqlPort", "LastStartTime",
            "LastHeartbeat", "Alive", "SystemDecommissioned", "TabletNum", "DataUsedCapacity", "ErrMsg", "Version",
            "CpuCores", "RunningCalls", "VectorCacheBytes", "VectorDevice", "GpuResidentBytes", "GpuMessage",
        ];
        table(labels, catalog.nodes(Role::Backend).map(row))
    }

    /// A row for each backend that has some of a tablet's files, or should have.
    pub(super) async fn show_tablets(&self, name: &TableName) -> Result<Outcome> {
        let catalog = self.node.snapshot().await?;
        let (stored, health) = (self.table(&catalog, name)?, Health::audit(&self.node, &catalog).await);
        let row = |partition: &str, bucket: u64, tablet: &Tablet, node: NodeId| {
            let files = || stored.hot_files_of(tablet);
            let held = || files().filter(|file| stored.holders(file.name).contains(&node));
            let state = match () {
                () if !health.alive.contains(&node) => "DEAD",
                () if !stored.homes(tablet.id).contains(&node) => "REDUNDANT",
                () if held().any(|file| health.is_bad(file.name, node)) => "DAMAGED",
                () if held().count() < files().count() => "CLONE",
                () => "NORMAL",
            };
            let versions = tablet.segments.iter().map(|segment| segment.version);
            [
                Cell::Number(tablet.id.0),
                Cell::Number(node.0),
                partition.into(),
                Cell::Number(bucket),
                Cell::Number(versions.chain(tablet.tail.back().map(|piece| piece.version)).max().unwrap_or_default().0),
                Cell::Number(tablet.rows()),
                Cell::Number(held().map(|file| file.bytes).sum()),
                state.into(),
                held().map(|file| file.name.to_string()).collect::<Vec<_>>().join(" ").into(),
            ]
        };
        let mut rows = Vec::new();
        for partition in &stored.def.partitions {
            for (bucket, tablet) in (0..).zip(stored.tablets_of(partition)) {
                let holders = stored.hot_files_of(tablet).flat_map(|file| stored.holders(file.name));
                let nodes: BTreeSet<_> = holders.chain(stored.homes(tablet.id)).collect();
                rows.extend(nodes.into_iter().map(|&node| row(&partition.name, bucket, tablet, node)));
            }
        }
        let labels = [
            "TabletId",
            "BackendId",
            "PartitionName",
            "Bucket",
            "Version",
            "RowCount",
            "LocalDataSize",
            "State",
            "Files",
        ];
        table(labels, rows)
    }

    /// Frontends at the same version must show the same checksum.
    pub(super) async fn check_catalog(&self) -> Result<Outcome> {
        let catalog = self.node.snapshot().await?;
        let checksum = format!("{:x}", Sha256::digest(codec::encode(&*catalog)?));
        table(
            ["Version", "Checksum", "OpenJobs"],
            [[Cell::Number(catalog.version.0), checksum.into(), Cell::Number(catalog.jobs.len() as u64)]],
        )
    }
}
