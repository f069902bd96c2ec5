//! What a connection asks for, and how it is run against a draft.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use crate::{
    Blob, Permit, Reply,
    commands::{self, Access, Draft, REPLY_TOO_LARGE, TOO_MANY_EFFECTS},
    keyspace::{Db, Effect, Lifetimes},
    limits::{ITEM_BYTES, REPLY_BYTES_MAX},
    lua::Sandbox,
    permit::DENIED,
    reply::{Answer, refuse},
};

/// A request ends early after this much time or these many bytes, so that one long pipeline cannot hold up the other
/// connections, or outrun its own.
pub const TURN_TIME: Duration = Duration::from_millis(5);
pub const TURN_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub db: Db,
    pub steps: Vec<Step>,
    pub permit: Permit,
}

/// What is atomic, and has one reply.
#[derive(Clone, Serialize, Deserialize)]
pub enum Step {
    Command(Arc<[Blob]>),
    /// Answered with the keyspace's version.
    Watch(Arc<[Blob]>),
    Transaction(Arc<[Watch]>, Arc<[Vec<Blob>]>),
    Lifetimes(Lifetimes),
    /// Holds back every later request for this many milliseconds.
    Pause(u64),
    /// Part of a keyspace that is being restored.
    Effects(Arc<[Effect]>),
}

/// A key, and the version after which it must not have changed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Watch(pub Db, pub Blob, pub u64);

fn access(words: &[Blob]) -> Access {
    commands::find(words).map_or(Access::Read, |command| command.access)
}

impl Step {
    pub fn is_read(&self) -> bool {
        match self {
            Self::Command(words) => access(words) == Access::Read,
            Self::Watch(_) => true,
            Self::Transaction(..) | Self::Lifetimes(_) | Self::Pause(_) | Self::Effects(_) => false,
        }
    }

    pub fn bytes(&self) -> usize {
        let bytes = |words: &[Blob]| words.iter().map(|word| word.len() + ITEM_BYTES).sum::<usize>();
        match self {
            Self::Command(words) | Self::Watch(words) => bytes(words),
            Self::Transaction(_, commands) => commands.iter().map(|words| bytes(words)).sum(),
            Self::Lifetimes(lifetimes) => lifetimes.by_prefix.len() * ITEM_BYTES,
            Self::Pause(_) => 0,
            Self::Effects(effects) => effects.iter().map(Effect::bytes).sum(),
        }
    }

    fn run(&self, draft: &mut Draft, sandbox: Option<&mut Sandbox>, db: Db, now_ms: u64) -> Reply {
        let (mark, memory_bytes_max) = (draft.mark(), draft.memory_bytes_max);
        draft.begin_step(db, now_ms, matches!(self, Self::Command(_)));
        sandbox.iter().for_each(|sandbox| sandbox.start_clock());
        let answer = catch_unwind(AssertUnwindSafe(|| match self {
            Self::Command(words) => commands::run(draft, sandbox, words),
            Self::Watch(keys) if !keys.iter().all(|key| draft.permit.reads(key)) => Err(DENIED),
            Self::Watch(keys) => {
                keys.iter().for_each(|key| _ = draft.get(key));
                Ok(draft.keyspace.version.into())
            }
            Self::Transaction(watches, commands) => transaction(draft, sandbox, watches, commands),
            Self::Pause(ms) => {
                std::thread::sleep(Duration::from_millis(*ms));
                Ok(Reply::ok())
            }
            Self::Effects(effects) => {
                effects.iter().for_each(|effect| draft.emit(effect.clone()));
                draft.check_effects(mark).map(|()| Reply::ok())
            }
            Self::Lifetimes(lifetimes) => {
                if lifetimes.revision > draft.keyspace.lifetimes.revision {
                    draft.emit(Effect::Lifetimes(lifetimes.clone()));
                }
                draft.check_effects(mark).map(|()| Reply::ok())
            }
        }));
        draft.memory_bytes_max = memory_bytes_max;
        let answer = answer.unwrap_or_else(|_| refuse("ERR internal error: the command panicked, and was rolled back"));
        answer.inspect_err(|_| draft.roll_back(mark)).into()
    }
}

/// As in Redis, a command that fails does not stop the others. Going beyond the permit or one of our own limits undoes them all.
fn transaction(draft: &mut Draft, mut sandbox: Option<&mut Sandbox>, watches: &[Watch], all: &[Vec<Blob>]) -> Answer {
    for Watch(db, key, version) in watches {
        draft.get_in(*db, key);
        sandbox.iter().try_for_each(|sandbox| sandbox.check_clock())?;
        if draft.keyspace.has_changed(*db, key, *version) {
            return Ok(Reply::NullArray);
        }
    }
    match draft.check_memory() {
        Ok(()) => draft.memory_bytes_max = usize::MAX,
        Err(full) if all.iter().any(|words| access(words) == Access::Grow) => return Err(full),
        Err(_) => {}
    }
    let (mut replies, mut bytes) = (Vec::with_capacity(all.len()), 0);
    for words in all {
        let reply = match commands::run(draft, sandbox.as_deref_mut(), words) {
            Err(refusal) if refusal.0.starts_with(&*TOO_MANY_EFFECTS.0) || refusal.0 == DENIED.0 => {
                return Err(refusal);
            }
            answer => Reply::from(answer),
        };
        sandbox.iter().try_for_each(|sandbox| sandbox.check_clock())?;
        bytes += reply.bytes();
        if bytes > REPLY_BYTES_MAX {
            return Err(REPLY_TOO_LARGE);
        }
        replies.push(reply);
    }
    Ok(Reply::Array(replies))
}

/// Runs steps until one must wait or is declined, or the turn is over.
fn take_turn(draft: &mut Draft, steps: &[Step], mut run: impl FnMut(&mut Draft, &Step) -> Option<Reply>) -> Vec<Reply> {
    let (started, effect_bytes) = (Instant::now(), draft.effect_bytes());
    let (mut replies, mut bytes) = (Vec::new(), 0);
    for step in steps {
        let Some(reply) = run(draft, step) else { break };
        let reply = replies.push_mut(reply);
        bytes += reply.bytes();
        let is_long = bytes + draft.effect_bytes() - effect_bytes > TURN_BYTES;
        if matches!(reply, Reply::Wait(_)) || is_long || (steps.len() > 1 && started.elapsed() > TURN_TIME) {
            break;
        }
    }
    replies
}

/// On the leader. At least one step runs.
pub fn write(draft: &mut Draft, sandbox: &mut Sandbox, request: &Request, now_ms: u64) -> Vec<Reply> {
    draft.permit = request.permit.clone();
    take_turn(draft, &request.steps, |draft, step| Some(step.run(draft, Some(sandbox), request.db, now_ms)))
}

/// On any member. It stops at a write, and at a key that seems to have expired, which is for the leader to decide.
pub fn read(draft: &mut Draft, db: Db, steps: &[Step], permit: &Permit, now_ms: u64) -> Vec<Reply> {
    draft.permit = permit.clone();
    let mark = draft.mark();
    take_turn(draft, steps, |draft, step| {
        step.is_read().then(|| step.run(draft, None, db, now_ms)).filter(|_| !draft.has_effects_since(mark))
    })
}
