//! The threads that plan and run statements and scans, apart from those that serve sockets.

use std::{
    future::Future,
    mem::ManuallyDrop,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    thread,
};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use hearth_types::{Error, Result, system, thread::detach};
use tokio::{
    runtime::{Builder, Handle, Runtime},
    sync::mpsc,
    task::{JoinError, JoinHandle},
};

/// Address space, not memory. Plans and expressions are walked by recursion, to the depth that the parser allows.
const STACK_BYTES: usize = 256 << 20;
/// How far a query may run ahead of its client.
const BATCHES_AHEAD: usize = 2;

/// Stops its threads when dropped, without waiting, so that it can be dropped in async code.
pub struct OwnedRuntime(Option<Runtime>, Handle);

impl OwnedRuntime {
    pub fn new(runtime: Runtime) -> Self {
        let handle = runtime.handle().clone();
        Self(Some(runtime), handle)
    }

    pub fn handle(&self) -> &Handle {
        &self.1
    }
}

impl Drop for OwnedRuntime {
    fn drop(&mut self) {
        // `shutdown_background` would detach the threads as they exit, so another thread joins them.
        let mut runtime = ManuallyDrop::new(self.0.take());
        let _ = detach(thread::Builder::new().name("runtime-stop".into()), move || drop(runtime.take()));
    }
}

/// They stop when the last clone is dropped.
#[derive(Clone)]
pub struct Threads(Arc<OwnedRuntime>);

/// Work that is cancelled when this is dropped. A panic in it becomes an error.
pub struct Task<T>(JoinHandle<T>);

impl<T> From<JoinHandle<T>> for Task<T> {
    fn from(work: JoinHandle<T>) -> Self {
        Self(work)
    }
}

impl Threads {
    pub fn start() -> Result<Self> {
        Self::build(Builder::new_multi_thread().thread_name("query").on_thread_start(system::allow_interruptions))
    }

    /// For long work. They leave their cores to any other thread that has something to do.
    pub fn start_yielding() -> Result<Self> {
        Self::build(Builder::new_multi_thread().thread_name("long-query").on_thread_start(system::give_way))
    }

    fn build(builder: &mut Builder) -> Result<Self> {
        Ok(Self(Arc::new(OwnedRuntime::new(builder.thread_stack_size(STACK_BYTES).enable_time().build()?))))
    }

    pub fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Task<T> {
        Task(self.detach(work))
    }

    /// Work that goes on even if nobody waits for it.
    pub fn detach<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.0.handle().spawn(work)
    }

    /// Polls the batches on these threads, for a reader on any other.
    pub fn pump<T: Send + 'static>(&self, mut batches: BoxStream<'static, Result<T>>) -> BoxStream<'static, Result<T>> {
        let (sender, receiver) = mpsc::channel(BATCHES_AHEAD);
        let task = self.spawn(async move {
            while let Some(batch) = batches.next().await {
                if sender.send(batch).await.is_err() {
                    break;
                }
            }
        });
        let next = async |state: Option<(mpsc::Receiver<_>, Task<()>)>| {
            let (mut receiver, task) = state?;
            match receiver.recv().await {
                Some(batch) => Some((batch, Some((receiver, task)))),
                // The channel also closes on a panic, and that must not look like the end of the rows.
                None => task.await.err().map(|error| (Err(error), None)),
            }
        };
        stream::unfold(Some((receiver, task)), next).fuse().boxed()
    }
}

pub fn join_error(error: JoinError) -> Error {
    if error.is_cancelled() { Error::shutting_down() } else { Error::internal(error) }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        Pin::new(&mut self.0).poll(context).map_err(join_error)
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
