//! A connection's channels and patterns.

use std::{collections::BTreeSet, io, sync::Arc};

use super::{
    Gate, Socket,
    connection::{Connection, failure},
};
use crate::{
    Blob, Permit, Reply, Store,
    commands::Args,
    glob,
    limits::{CHANNELS_MAX, PATTERNS_MAX},
    permit::DENIED,
    reply::{Answer, Checked, refuse},
    store::{Step, Subscribers, Topic},
};

/// Dropping it unsubscribes from everything.
pub struct Subscriptions {
    all: Arc<Subscribers>,
    connection: u64,
    /// For each [`Topic`].
    names: [BTreeSet<Blob>; 2],
}

fn is_within(permit: &Permit, topic: Topic, name: &Blob) -> bool {
    if matches!(topic, Topic::Pattern) { permit.reads_matches(name) } else { permit.reads(name) }
}

impl Subscriptions {
    pub fn new(store: &Store, connection: u64) -> Self {
        Self { all: store.machine.subscribers.clone(), connection, names: Default::default() }
    }

    pub fn count(&self) -> usize {
        self.names.iter().map(BTreeSet::len).sum()
    }

    pub fn are_within(&self, permit: &Permit) -> bool {
        let all = |topic: Topic| self.names[topic as usize].iter().all(|name| is_within(permit, topic, name));
        all(Topic::Channel) && all(Topic::Pattern)
    }

    /// For a RESP2 subscriber that sends anything else than a change of its subscriptions.
    pub fn answer_listener(mut a: Args) -> Answer {
        if a.name != "ping" {
            let allowed = "only (P)SUBSCRIBE / (P)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context";
            return refuse(format!("ERR Can't execute '{}': {allowed}", a.name));
        }
        a.at_most(1).map(|()| Reply::Array(vec!["pong".into(), a.word().cloned().unwrap_or_default().into()]))
    }

    /// The leader has counted its own subscribers, but the client is told of those on its frontend.
    pub fn count_receivers(&self, step: &Step, reply: &mut Reply) {
        let recount = |words: &[Blob], reply: &mut Reply| {
            if words[0].is("publish") && matches!(reply, Reply::Int(_)) {
                *reply = self.all.receivers(&words[1]).into();
            }
        };
        match (step, reply) {
            (Step::Command(words), reply) => recount(words, reply),
            (Step::Transaction(_, commands), Reply::Array(replies)) => {
                commands.iter().zip(replies).for_each(|(words, reply)| recount(words, reply));
            }
            _ => {}
        }
    }

    /// The PUBSUB command.
    pub fn describe(&self, permit: &Permit, a: &mut Args) -> Answer {
        let word = &a.rest[0];
        let channels = || self.all.names(Topic::Channel).into_iter().filter(|name| permit.reads(name));
        Ok(match (a.choice(&["CHANNELS", "NUMSUB", "NUMPAT"]), a.rest) {
            (Some("CHANNELS"), []) => Reply::array(channels()),
            (Some("CHANNELS"), [_]) => {
                let pattern = a.pattern()?;
                Reply::array(channels().filter(|name| glob::matches(pattern, name)))
            }
            (Some("NUMSUB"), names) if !names.iter().all(|name| permit.reads(name)) => return Err(DENIED),
            (Some("NUMSUB"), names) => {
                Reply::Array(names.iter().flat_map(|name| [name.into(), self.all.of_channel(name).into()]).collect())
            }
            (Some("NUMPAT"), []) => self.all.names(Topic::Pattern).len().into(),
            _ => return a.unknown_subcommand(word),
        })
    }

    fn check_room(&self, topic: Topic, mut a: Args) -> Checked<()> {
        let (names, count_max) = (&self.names[topic as usize], [CHANNELS_MAX, PATTERNS_MAX][topic as usize]);
        if names.len() + a.rest.iter().filter(|name| !names.contains(name)).count() > count_max {
            return refuse(format!("ERR a connection may have {CHANNELS_MAX} channels and {PATTERNS_MAX} patterns"));
        }
        a.rest.iter().try_for_each(|_| a.pattern().map(drop))
    }
}

impl Drop for Subscriptions {
    fn drop(&mut self) {
        for (topic, names) in [Topic::Channel, Topic::Pattern].into_iter().zip(&self.names) {
            names.iter().for_each(|name| self.all.remove(topic, name, self.connection));
        }
    }
}

impl<S: Socket, G: Gate> Connection<S, G> {
    /// SUBSCRIBE, PSUBSCRIBE and their opposites, which answer once for each name.
    pub async fn subscribe(&mut self, a: &Args<'_>) -> io::Result<()> {
        let topic = if a.name.starts_with('p') { Topic::Pattern } else { Topic::Channel };
        let (adds, mine) = (!a.name.contains("un"), &mut self.subscriptions);
        if adds {
            if !a.rest.iter().all(|name| is_within(&self.permit, topic, name)) {
                return self.wire.put(&DENIED.into()).await;
            }
            // A frontend that is behind would deliver what was published before this.
            let caught_up = self.store.group().read_barrier().await.map_err(|error| failure(&error));
            if let Err(refusal) = caught_up.and(mine.check_room(topic, *a)) {
                return self.wire.put(&refusal.into()).await;
            }
        }
        let names = if a.is_empty() { mine.names[topic as usize].iter().cloned().collect() } else { a.rest.to_vec() };
        let notice = |name: Option<&Blob>, count: usize| Reply::Push(vec![a.name.into(), name.into(), count.into()]);
        for name in &names {
            if adds {
                mine.all.add(topic, name, mine.connection, &self.wire.inbox);
                mine.names[topic as usize].insert(name.clone());
            } else {
                mine.all.remove(topic, name, mine.connection);
                mine.names[topic as usize].remove(name);
                // No message may follow the notice.
                self.wire.put_messages().await?;
            }
            self.wire.put(&notice(Some(name), mine.count())).await?;
        }
        if names.is_empty() { self.wire.put(&notice(None, mine.count())).await } else { Ok(()) }
    }
}
