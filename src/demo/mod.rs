//! `hearth demo`: a real node in a temporary directory, a shop's events, and a tour of the main queries.

mod shop; // The data.
mod tour; // The queries.

use std::net::Ipv4Addr;

use arrow::{array::RecordBatch, ipc::writer::StreamWriter};
use futures::{FutureExt, future::ready};
use hearth_formats::Origin;
use hearth_frontend::{Credential, FrontendOptions, LoadRequest};
use hearth_rpc::net::Roles;
use hearth_types::{Error, Result};
use tokio::{runtime::Handle, task::spawn_blocking};

use crate::serve::{Budget, Node, Settings, StopSignals, run_async};

pub fn run() -> Result<()> {
    let dir = tempfile::Builder::new().prefix("hearth-demo-").tempdir();
    let dir = dir.map_err(|error| Error::unavailable(error).context("cannot make a temporary directory"))?;
    // Other users of this machine can reach the ports too.
    let password = format!("{:032x}", rand::random::<u128>());
    let settings = Settings {
        data_dir: dir.path().to_owned(),
        bind: Ipv4Addr::LOCALHOST.into(),
        mysql_port: 0,
        http_port: 0,
        flight_port: 0,
        redis_port: 0,
        rpc_port: 0,
        roles: Roles::BOTH,
        advertise: None,
        join: None,
        cluster_secret: Some(password.clone()),
        engine: Default::default(),
        tls: None,
        trust: None,
        disk_cache_bytes: 1 << 30,
        memory: Budget::for_this_machine()?,
        frontend: FrontendOptions { root_password: Some(password.clone()), ..FrontendOptions::default() },
    };
    run_async(async {
        let mut signals = StopSignals::listen()?;
        let node = Node::start(settings).await?;
        let (frontend, address) =
            node.frontend.as_ref().zip(node.mysql_address).ok_or_else(|| Error::internal("no frontend"))?;
        let mut session = frontend.login(frontend.next_connection_id(), "root", Credential::Plain(&password)).await?;
        let (runtime, spool) = (Handle::current(), frontend.spool());
        let load = move |events: RecordBatch| {
            let mut upload = StreamWriter::try_new(spool, events.schema_ref())?;
            upload.write(&events)?;
            let files = ready(upload.into_inner()?.finish().map(|file| vec![file]));
            let request = LoadRequest::new(None, "user_behavior".into(), Origin::Ingest);
            runtime.block_on(session.load(request, files.boxed())).outcome.map(drop)
        };
        let outcome = tokio::select! {
            outcome = spawn_blocking(move || tour::run(address, &password, load)) => outcome.map_err(Error::internal)?,
            () = signals.next() => Err(Error::unavailable("interrupted")),
        };
        node.stop().await;
        outcome
    })
}
