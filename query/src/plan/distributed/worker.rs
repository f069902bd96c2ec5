//! Runs other nodes' stages on a backend.

use std::{
    panic,
    sync::{
        Arc, Once,
        atomic::{AtomicU64, Ordering},
    },
};

use datafusion::execution::SessionStateBuilder;
use datafusion_distributed::{DistributedExt, Worker, WorkerQueryContext};
use futures::FutureExt;
use hearth_rpc::{BackendService, Threads, net::Routes};
use http_body_util::BodyExt;
use tonic::{Status, body::Body};
use tower::ServiceExt;

use super::{
    Channels,
    codec::{Codec, Host},
};
use crate::plan::Engine;

/// datafusion-distributed ends the rows of a task that has panicked as if they were complete. So every stream that was
/// open during a panic fails, and its frontend runs the query in a way that shows the fault.
static PANICS: AtomicU64 = AtomicU64::new(0);

fn count_panics() {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            PANICS.fetch_add(1, Ordering::SeqCst);
            report(panic);
        }));
    });
}

impl Engine {
    /// Adds the routes by which other nodes use this node's backend.
    pub fn serve_backend(&self, routes: &mut Routes, threads: Threads, tail_cache_bytes: u64) {
        count_panics();
        let (engine, network) = (self.clone(), self.backends.network.clone());
        let backend = self.backends.get(network.node());
        let service = Arc::new(BackendService::new(backend, network.clone(), self.task.clone(), tail_cache_bytes));
        service.add_routes(routes, threads);

        let admission = self.admission.clone();
        let host = Host { service, backends: self.backends.clone() };
        let worker = Worker::from_session_builder(move |mut context: WorkerQueryContext| {
            // Our functions and settings, with the task's own extensions.
            let mut config = context.builder.config().take().unwrap_or_default();
            config.options_mut().execution = engine.state.config_options().execution.clone();
            let state = SessionStateBuilder::new()
                .with_config(config.with_create_default_catalog_and_schema(false))
                .with_runtime_env(engine.state.runtime_env().clone())
                .with_distributed_channel_resolver(Channels(network.clone()))
                .with_distributed_user_codec(Codec::Worker(host.clone()));
            std::future::ready(Ok(engine.with_functions(state).build()))
        });
        let worker = worker.with_runtime_env(self.state.runtime_env().clone()).into_worker_server();
        routes.otherwise(Box::new(move |request| {
            let panics = PANICS.load(Ordering::SeqCst);
            // What the call spawns then runs on the threads for long queries too.
            admission.limit_spills();
            let response = admission.threads.spawn(worker.clone().oneshot(request));
            response
                .map(move |response| match response {
                    Ok(Ok(response)) => response.map(|body| failing_after_panic(body, panics)),
                    Err(error) => Status::internal(error.message).into_http(),
                })
                .boxed()
        }));
    }

    /// Each under the name that plans know it by, without planners or rules: a worker only decodes.
    fn with_functions(&self, builder: SessionStateBuilder) -> SessionStateBuilder {
        fn named<T>(all: &std::collections::HashMap<String, Arc<T>>, name: impl Fn(&T) -> &str) -> Vec<Arc<T>> {
            all.iter().filter(|(key, function)| *key == name(function)).map(|(_, function)| function.clone()).collect()
        }
        builder
            .with_scalar_functions(named(self.state.scalar_functions(), |function| function.name()))
            .with_higher_order_functions(named(self.state.higher_order_functions(), |function| function.name()))
            .with_aggregate_functions(named(self.state.aggregate_functions(), |function| function.name()))
            .with_window_functions(named(self.state.window_functions(), |function| function.name()))
    }
}

fn failing_after_panic(body: Body, panics: u64) -> Body {
    Body::new(body.map_frame(move |mut frame| {
        if let Some(trailers) = frame.trailers_mut().filter(|_| PANICS.load(Ordering::SeqCst) != panics) {
            trailers.clear();
            let _ = Status::internal("a task panicked").add_header(trailers);
        }
        frame
    }))
}
