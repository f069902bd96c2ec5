//! MULTI and WATCH. The connection keeps both, and EXEC sends them as one step, so they survive a change of leader.

use std::mem;

use super::{
    Gate, Socket,
    connection::{Connection, failure},
};
use crate::{
    Blob, Reply,
    commands::Args,
    limits::{COMMAND_BYTES_MAX, ITEM_BYTES},
    reply::{Answer, Checked, Refusal, refusal, refuse},
    store::{Step, Watch},
};

#[derive(Default)]
pub struct Transaction {
    watches: Vec<Watch>,
    /// `None` outside MULTI.
    commands: Option<Vec<Vec<Blob>>>,
    /// A command was rejected, so EXEC must be.
    is_spoilt: bool,
    bytes: usize,
}

impl Transaction {
    pub fn is_open(&self) -> bool {
        self.commands.is_some()
    }

    fn make_room(&mut self, words: &[Blob]) -> Checked<()> {
        let bytes = self.bytes + words.iter().map(|word| word.len() + ITEM_BYTES).sum::<usize>();
        if bytes > COMMAND_BYTES_MAX {
            return refuse("ERR the transaction is larger than the limit of 32 MiB");
        }
        self.bytes = bytes;
        Ok(())
    }
}

impl<S: Socket, G: Gate> Connection<S, G> {
    pub fn reject(&mut self, refusal: Refusal) {
        self.transaction.is_spoilt = self.transaction.is_open();
        self.owe(refusal);
    }

    pub fn enqueue(&mut self, words: Vec<Blob>) {
        if let Err(refusal) = self.transaction.make_room(&words) {
            return self.reject(refusal);
        }
        self.transaction.commands.get_or_insert_default().push(words);
        self.owe(Reply::status("QUEUED"));
    }

    /// MULTI, EXEC, DISCARD or UNWATCH.
    pub fn transact(&mut self, args: Args) {
        if let Err(refusal) = args.at_most(0) {
            return self.reject(refusal);
        }
        match (args.name, self.transaction.is_open()) {
            ("multi", true) => self.owe(refusal("ERR MULTI calls can not be nested")),
            ("multi", false) => {
                self.transaction.commands = Some(Vec::new());
                self.owe(Reply::ok());
            }
            ("unwatch", true) => self.reject(refusal("ERR Command not allowed inside a transaction")),
            ("unwatch", false) | ("discard", true) => {
                self.transaction = Transaction::default();
                self.owe(Reply::ok());
            }
            (name, false) => self.owe(Refusal(format!("ERR {} without MULTI", name.to_uppercase()).into())),
            (_, true) => match mem::take(&mut self.transaction) {
                Transaction { is_spoilt: true, .. } => {
                    self.owe(refusal("EXECABORT Transaction discarded because of previous errors."));
                }
                Transaction { watches, commands, .. } => {
                    self.queue(Step::Transaction(watches.into(), commands.unwrap_or_default().into()));
                }
            },
        }
    }

    pub async fn watch(&mut self, args: &Args<'_>) -> Answer {
        if self.transaction.is_open() {
            return refuse("ERR WATCH inside MULTI is not allowed");
        }
        self.transaction.make_room(args.rest)?;
        let replies = self.store.run(self.db, &[Step::Watch(args.rest.into())], &self.permit).await;
        match replies.map_err(|error| failure(&error))?.pop() {
            Some(Reply::Int(version)) => {
                self.transaction
                    .watches
                    .extend(args.rest.iter().map(|key| Watch(self.db, key.clone(), version as u64)));
                Ok(Reply::ok())
            }
            other => Ok(other.into()),
        }
    }
}
