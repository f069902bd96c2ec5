//! The commands that read or change the keyspace. Each reads a [`Draft`], adds its effects to it, and answers as
//! Redis 7 does. One that is refused leaves no effect. Those about a connection are in [`crate::resp`].

mod args;
mod combine; // Unions, intersections and differences.
mod draft;
mod draw; // Random elements.
mod expiry;
mod groups; // A stream's consumer groups.
mod hashes;
mod keys;
mod lists;
mod pending; // What a group has delivered and waits for.
mod queues;
mod ranges; // Of a sorted set.
mod scan;
mod scripts;
mod server;
mod sets;
mod sorted_sets;
mod streams;
mod strings;
mod table;

use self::draw::Draw;
pub use self::{
    args::{Args, SYNTAX, wrong_arity},
    draft::{Draft, TOO_MANY_EFFECTS},
    table::{Access, Command, all, find},
};
use crate::{
    Blob, Reply,
    limits::REPLY_BYTES_MAX,
    lua::Sandbox,
    permit::DENIED,
    reply::{Answer, Checked, Refusal, Wait, refusal, refuse},
};

pub const REPLY_TOO_LARGE: Refusal = refusal("ERR the reply would be larger than the limit of 128 MiB");
const NO_KEY: Refusal = refusal("ERR no such key");

/// Runs a command, whole or not at all. A script has no sandbox to give, and so cannot run another.
pub fn run(draft: &mut Draft, sandbox: Option<&mut Sandbox>, words: &[Blob]) -> Answer {
    let (command, mark) = (find(words)?, draft.mark());
    let mut args = Args::new(command.name, &words[1..]);
    if command.access == Access::Grow {
        draft.check_memory()?;
    }
    // What is left is from a watch, or from a command that panicked.
    let _ = draft.check_permit();
    let answer = match (command.run, sandbox) {
        (table::Run::Script(_), _) if draft.permit.is_empty() => Err(DENIED),
        (table::Run::Plain(run), _) => run(draft, &mut args),
        (table::Run::Script(run), Some(sandbox)) => run(sandbox, draft, &mut args),
        (table::Run::Script(_), None) => refuse("ERR This Redis command is not allowed from script"),
    };
    let answer = draft.check_permit().and(answer).and_then(|reply| {
        draft.renew(mark);
        draft.check_effects(mark)?;
        if reply.bytes() > REPLY_BYTES_MAX { Err(REPLY_TOO_LARGE) } else { Ok(reply) }
    });
    answer.inspect_err(|_| draft.roll_back(mark))
}

/// What a blocking command answers when there is nothing for it. In a script or transaction it does not wait.
fn wait(draft: &Draft, keys: &[Blob], line: &str, timeout_ms: u64) -> Reply {
    if !draft.can_block {
        return Reply::NullArray;
    }
    let (keys, line, version) = (keys.to_vec(), Some(Blob::new(line)), draft.keyspace.version);
    Reply::Wait(Box::new(Wait { keys, line, timeout_ms, retry: None, version }))
}

/// The positions from `start` to `stop`, where negative ones count from the end.
fn span(start: i64, stop: i64, len: usize) -> std::ops::Range<usize> {
    let from_start = |index: i64| if index < 0 { index + len as i64 } else { index };
    let start = from_start(start).clamp(0, len as i64);
    start as usize..from_start(stop).saturating_add(1).clamp(start, len as i64) as usize
}
