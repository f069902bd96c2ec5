//! One client. Commands that arrive together travel together, so a pipeline shares a commit.

use std::{io, mem, sync::Arc};

use hearth_types::{Error, ErrorKind};

use super::{
    Gate, Socket, decode::Decoder, greeting::Client, subscriptions::Subscriptions, transaction::Transaction, wire::Wire,
};
use crate::{
    Blob, Permit, Reply, Store,
    commands::{self, Args},
    keyspace::Db,
    limits::{COMMAND_BYTES_MAX, STRANGER_BYTES_MAX},
    reply::{Refusal, refusal},
    store::Step,
};

const PIPELINE_STEPS_MAX: usize = 1024;
const PIPELINE_BYTES_MAX: usize = 1 << 20;
const NO_AUTH: Refusal = refusal("NOAUTH Authentication required.");

/// The commands about the connection itself, each with its least number of arguments.
pub const OWN_COMMANDS: [(&str, usize); 19] = [
    ("auth", 1),
    ("client", 1),
    ("command", 0),
    ("config", 1),
    ("discard", 0),
    ("exec", 0),
    ("hello", 0),
    ("info", 0),
    ("multi", 0),
    ("psubscribe", 1),
    ("pubsub", 1),
    ("punsubscribe", 0),
    ("quit", 0),
    ("reset", 0),
    ("select", 1),
    ("subscribe", 1),
    ("unsubscribe", 0),
    ("unwatch", 0),
    ("watch", 1),
];

pub struct Connection<S, G> {
    pub wire: Wire<S>,
    pub store: Arc<Store>,
    pub gate: G,
    pub client: Client,
    /// As of the last commands to run.
    pub permit: Permit,
    pub db: Db,
    pub transaction: Transaction,
    pub subscriptions: Subscriptions,
    /// The replies owed, in order. `None` stands for that of the next of `steps`.
    owed: Vec<Option<Reply>>,
    steps: Vec<Step>,
    step_bytes: usize,
}

/// The code tells the client whether it is safe to try again.
pub fn failure(error: &Error) -> Refusal {
    let code = match error.kind {
        ErrorKind::Unavailable | ErrorKind::Conflict => "TRYAGAIN",
        ErrorKind::OutcomeUnknown => "UNKNOWN",
        _ => "ERR",
    };
    Refusal(format!("{code} {error}").into())
}

impl<S: Socket, G: Gate> Connection<S, G> {
    pub fn new(socket: S, store: Arc<Store>, gate: G, id: u64) -> Self {
        let (subscriptions, client) = (Subscriptions::new(&store, id), Client::new(id));
        let (db, transaction, owed, steps, step_bytes) = Default::default();
        let (wire, permit) = (Wire::new(socket), Permit::of([]));
        Self { wire, store, gate, client, permit, db, transaction, subscriptions, owed, steps, step_bytes }
    }

    pub async fn serve(&mut self) -> io::Result<()> {
        match self.gate.admits("default", "").await {
            Ok(is_admitted) => self.client.is_admitted = is_admitted,
            Err(error) => return self.close_with(failure(&error).into()).await,
        }
        let mut decoder = Decoder::default();
        loop {
            let bytes_max = if self.client.is_admitted { COMMAND_BYTES_MAX } else { STRANGER_BYTES_MAX };
            match decoder.next(&mut self.wire.input.bytes, bytes_max) {
                Err(problem) => {
                    return self.close_with(Reply::Error(format!("ERR Protocol error: {problem}").into())).await;
                }
                Ok(Some(words)) if words[0].is("quit") => return self.close_with(Reply::ok()).await,
                // A web page can make a browser post to this port, and the body would be taken for commands.
                Ok(Some(words)) if words[0].is("post") || words[0].is("host:") => return Ok(()),
                Ok(Some(words)) => self.take(words).await?,
                Ok(None) => {
                    self.settle().await?;
                    self.wire.put_messages().await?;
                    self.wire.idle().await?;
                }
            }
            if self.owed.len() >= PIPELINE_STEPS_MAX || self.step_bytes >= PIPELINE_BYTES_MAX {
                self.settle().await?;
                tokio::task::yield_now().await;
            }
        }
    }

    async fn close_with(&mut self, reply: Reply) -> io::Result<()> {
        self.owe(reply);
        self.settle().await?;
        self.wire.flush().await
    }

    pub fn owe(&mut self, reply: impl Into<Reply>) {
        self.owed.push(Some(reply.into()));
    }

    pub fn queue(&mut self, step: Step) {
        self.step_bytes += step.bytes();
        self.steps.push(step);
        self.owed.push(None);
    }

    async fn take(&mut self, words: Vec<Blob>) -> io::Result<()> {
        let own = OWN_COMMANDS.iter().find(|(name, _)| words[0].is(name));
        let found = match own {
            Some((name, least)) if words.len() <= *least => Err(commands::wrong_arity(name)),
            Some((name, _)) => Ok(*name),
            None => commands::find(&words).map(|command| command.name),
        };
        let args = Args::new(found.as_ref().map_or("", |name| name), &words[1..]);
        match found {
            Err(refusal) => self.reject(refusal),
            Ok(name) if !self.client.is_admitted && !matches!(name, "auth" | "hello" | "reset") => self.reject(NO_AUTH),
            Ok(name) if self.only_listens() && !name.ends_with("subscribe") && name != "reset" => {
                self.owe(Subscriptions::answer_listener(args));
            }
            Ok("multi" | "exec" | "discard" | "unwatch") => self.transact(args),
            Ok(name) if self.transaction.is_open() && !matches!(name, "reset" | "watch") => match own {
                Some(_) => self.reject(refusal("ERR Command not allowed inside a transaction")),
                None => self.enqueue(words),
            },
            // It needs no quorum, and so shows only that this frontend is there.
            Ok("ping") if args.is_empty() => self.owe(Reply::status("PONG")),
            Ok(_) if own.is_none() => self.queue(Step::Command(words.into())),
            Ok(_) => {
                self.settle().await?;
                Box::pin(self.run_own(args)).await?;
            }
        }
        Ok(())
    }

    /// In RESP2 a reply could not be told from a message.
    fn only_listens(&self) -> bool {
        !self.wire.is_resp3 && self.subscriptions.count() > 0
    }

    /// Nothing is owed when this is called, so the command may change what replies depend on.
    async fn run_own(&mut self, mut args: Args<'_>) -> io::Result<()> {
        let a = &mut args;
        let answer = match a.name {
            "auth" => self.auth(a).await,
            "hello" => self.hello(a).await,
            "reset" => self.reset().await,
            "client" => self.client.run(a),
            "select" => a.at_most(1).and(a.db()).map(|db| self.db = db).map(|()| Reply::ok()),
            "watch" => self.watch(a).await,
            "info" => super::info::info(&self.store, &self.permit, a),
            "config" => super::info::config(&self.store, a),
            "command" => super::info::command(a),
            "pubsub" => self.subscriptions.describe(&self.permit, a),
            _ => return self.subscribe(a).await,
        };
        self.wire.put(&answer.into()).await
    }

    /// As in Redis, a subscriber that loses one of its channels loses its connection.
    pub fn renew_permit(&mut self) -> io::Result<()> {
        if self.client.is_admitted {
            let permit = self.gate.permit().filter(|new| *new == self.permit || self.subscriptions.are_within(new));
            self.permit = permit.ok_or_else(|| io::Error::other("the user may no longer be here"))?;
        }
        Ok(())
    }

    /// Runs the queued steps, and puts every reply that is owed on the wire.
    async fn settle(&mut self) -> io::Result<()> {
        self.renew_permit()?;
        let (mut owed, mut steps) = (mem::take(&mut self.owed), mem::take(&mut self.steps));
        let (mut replies, mut done) = (Vec::new().into_iter(), 0);
        for reply in owed.drain(..) {
            if let Some(reply) = reply {
                self.wire.put(&reply).await?;
                continue;
            }
            if replies.len() == 0 {
                let outcome = self.store.run(self.db, &steps[done..], &self.permit).await;
                replies = outcome.unwrap_or_else(|error| vec![failure(&error).into(); steps.len() - done]).into_iter();
            }
            let mut reply = match replies.next().expect("a request runs at least one step") {
                Reply::Wait(wait) => Box::pin(self.block(&steps[done], &wait)).await?,
                reply => reply,
            };
            self.subscriptions.count_receivers(&steps[done], &mut reply);
            self.wire.put(&reply).await?;
            done += 1;
        }
        steps.clear();
        (self.owed, self.steps, self.step_bytes) = (owed, steps, 0);
        Ok(())
    }
}
