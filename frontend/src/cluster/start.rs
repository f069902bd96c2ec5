//! Opens the catalog's Raft group, and makes sure that the catalog, the files and the node belong together.

use std::sync::Arc;

use hearth_catalog::{CatalogMachine, Command, Member};
use hearth_consensus::{Group, GroupOptions};
use hearth_rpc::net::{Identity, Network};
use hearth_storage::disk::Disk;
use hearth_types::{Error, Result, Version};

use super::{members::publish_roster, service::RaftTransport};
use crate::{
    FrontendOptions, auth,
    node::{Node, Phase},
};

const DIR: &str = "catalog";

pub(super) fn check_folder(disk: &dyn Disk, dir: &str, has_log: bool) -> Result<()> {
    disk.create_dir(dir)?;
    // It would forget its votes and what it has acknowledged, and so could undo a commit.
    if has_log && disk.list(dir)?.is_empty() {
        let remedy = "restore it or, in a cluster, join again with an empty data directory";
        return Err(Error::corrupt(format_args!("the {dir} folder is missing: {remedy}")));
    }
    Ok(())
}

pub(crate) async fn open_group(
    disk: Arc<dyn Disk>,
    network: &Arc<Network>,
    options: &FrontendOptions,
    machine: Arc<CatalogMachine>,
) -> Result<Group<CatalogMachine>> {
    let Identity { node, has_log, .. } = network.identity();
    check_folder(&*disk, DIR, has_log)?;
    let options = GroupOptions {
        dir: DIR.into(),
        snapshot_log_bytes: options.snapshot_log_bytes,
        node,
        founds: node == Identity::FOUNDER && !has_log,
        transport: Arc::new(RaftTransport(network.clone())),
    };
    let group = Group::open(disk, options, machine).await?;
    if !has_log {
        network.update_identity(|identity| identity.has_log = true)?;
    }
    Ok(group)
}

/// Lets clients in, if it succeeds.
pub(crate) async fn catch_up(node: &Node) -> Result<()> {
    let Identity { cluster, token, roles, .. } = node.network.identity();
    let files = match roles.backend {
        true => node.backends.get(node.network.node()).list_files().await?.files,
        false => Vec::new(),
    };
    let catalog = node.snapshot().await?;
    // A catalog that knows less than the files do has lost commits, and collecting by it would destroy their rows.
    if let Some(file) = files.iter().find(|file| Version(file.job.0) > catalog.version) {
        let why = format!("data/{file} is newer than the catalog, so the {DIR} folder is out of date");
        return Err(Error::corrupt(why));
    }
    if catalog.members.is_empty() {
        node.commit(Command::Found { cluster, founder: Member::new(token, roles.frontend, roles.backend) }).await?;
    } else if catalog.cluster != cluster {
        return Err(Error::invalid(format_args!(
            "the {DIR} folder belongs to another cluster than node/identity does"
        )));
    }

    let given = node.options.root_password.as_deref().filter(|password| !password.is_empty()).map(auth::hash);
    match (catalog.accounts.root_password(), given) {
        (None, Some(given)) => drop(node.commit(Command::FirstRootPassword(given)).await?),
        (None, None) if node.options.needs_root_password => {
            let remedy = "give --root-password-file or set HEARTH_ROOT_PASSWORD";
            return Err(Error::invalid(format_args!(
                "a --bind address beyond loopback needs a root password: {remedy}"
            )));
        }
        (Some(stored), Some(given)) if *stored != given => {
            tracing::warn!("root already has a password, which stays: the one given at this start is ignored");
        }
        _ => {}
    }
    publish_roster(node);
    node.phase.send_if_modified(|phase| {
        let starts = *phase == Phase::CatchingUp;
        if starts {
            *phase = Phase::Serving;
        }
        starts
    });
    Ok(())
}
