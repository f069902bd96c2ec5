//! A keyspace with changes that are not committed yet, and the effects that made them.

use std::{mem, sync::Arc};

use crate::{
    Blob, Permit,
    keyspace::{Database, Db, Dict, Edit, Effect, Entry, Keyspace, List, Queue, QueueEdit, SortedSet, Stream, Value},
    limits::{EFFECT_BYTES_MAX, KEY_BYTES_MAX},
    permit::DENIED,
    reply::{Checked, Refusal, refusal, refuse},
    store::Subscribers,
};

pub const WRONG_TYPE: Refusal = refusal("WRONGTYPE Operation against a key holding the wrong kind of value");
pub const TOO_MANY_EFFECTS: Refusal =
    refusal("ERR the changes of one command, script or transaction are over the limit of 48 MiB");

pub struct Draft {
    /// The keyspace before `effects`.
    base: Arc<Keyspace>,
    pub keyspace: Arc<Keyspace>,
    effects: Vec<Effect>,
    effect_bytes: usize,
    /// `effect_bytes` when the running command, script or transaction began.
    step_start_bytes: usize,
    pub db: Db,
    /// It stands still during a script or transaction, so that no key expires half way through.
    pub now_ms: u64,
    pub can_block: bool,
    pub memory_bytes_max: usize,
    /// Those that PUBLISH counts.
    pub subscribers: Option<Arc<Subscribers>>,
    pub permit: Permit,
    /// The running command has gone beyond the permit. It runs to its end, and then its effects and reply are dropped.
    /// So no command needs a list of which arguments are keys, and a script's keys need not be declared.
    has_trespassed: bool,
}

/// A point to roll back to.
#[derive(Clone, Copy)]
pub struct Mark(usize);

macro_rules! typed_readers {
    ($($name:ident: $variant:ident -> $type:ty,)*) => {$(
        pub fn $name(&mut self, key: &Blob) -> Checked<Option<&$type>> {
            match self.get(key).map(|entry| &entry.value) {
                None => Ok(None),
                Some(Value::$variant(value)) => Ok(Some(value)),
                Some(_) => Err(WRONG_TYPE),
            }
        }
    )*};
}

impl Draft {
    pub fn new(keyspace: Arc<Keyspace>) -> Self {
        Self {
            base: keyspace.clone(),
            keyspace,
            effects: Vec::new(),
            effect_bytes: 0,
            step_start_bytes: 0,
            db: Db(0),
            now_ms: 0,
            can_block: false,
            memory_bytes_max: usize::MAX,
            subscribers: None,
            permit: Permit::ALL,
            has_trespassed: false,
        }
    }

    pub fn begin_step(&mut self, db: Db, now_ms: u64, can_block: bool) {
        (self.db, self.now_ms, self.can_block, self.step_start_bytes) = (db, now_ms, can_block, self.effect_bytes);
    }

    /// Starts again from another keyspace.
    pub fn reset(&mut self, keyspace: Arc<Keyspace>) {
        self.keyspace = keyspace;
        self.take_effects();
    }

    /// Keeps the changes. Gives the version before them, and their effects.
    pub fn take_effects(&mut self) -> (u64, Vec<Effect>) {
        self.effect_bytes = 0;
        (mem::replace(&mut self.base, self.keyspace.clone()).version, mem::take(&mut self.effects))
    }

    pub fn effect_bytes(&self) -> usize {
        self.effect_bytes
    }

    pub fn mark(&self) -> Mark {
        Mark(self.effects.len())
    }

    pub fn has_effects_since(&self, Mark(kept): Mark) -> bool {
        self.effects.len() > kept
    }

    /// Replays what came before the mark. Keeping a copy at every mark would make the common case pay for the rare.
    pub fn roll_back(&mut self, mark: Mark) {
        if self.has_effects_since(mark) {
            self.effect_bytes -= self.effects.drain(mark.0..).map(|effect| effect.bytes()).sum::<usize>();
            let mut keyspace = Keyspace::clone(&self.base);
            self.effects.iter().for_each(|effect| keyspace.apply(effect));
            self.keyspace = Arc::new(keyspace);
        }
    }

    pub fn check_effects(&self, Mark(checked): Mark) -> Checked<()> {
        if self.effect_bytes - self.step_start_bytes > EFFECT_BYTES_MAX {
            return Err(TOO_MANY_EFFECTS);
        }
        let is_too_long = |effect: &Effect| matches!(effect, Effect::Edit(_, key, _) if key.len() > KEY_BYTES_MAX);
        if self.effects[checked..].iter().any(is_too_long) {
            return refuse("ERR the key is longer than the limit of 64 KiB");
        }
        Ok(())
    }

    /// Gives the keys that were written since the mark their lifetime again.
    pub fn renew(&mut self, Mark(since): Mark) {
        let lifetimes = &self.keyspace.lifetimes.by_prefix;
        let renewal = |effect: &Effect| match effect {
            Effect::Edit(Db(0), key, edit) if !matches!(edit, Edit::Expire(_) | Edit::Renew(_)) => {
                let fitting = lifetimes.iter().filter(|(prefix, _)| key.starts_with(prefix));
                let (_, lifetime_ms) = fitting.max_by_key(|(prefix, lifetime_ms)| (prefix.len(), *lifetime_ms))?;
                (*lifetime_ms > 0).then(|| (key.clone(), self.now_ms + lifetime_ms))
            }
            _ => None,
        };
        for (key, at_ms) in self.effects[since..].iter().filter_map(renewal).collect::<Vec<_>>() {
            let is_due = |it: &Entry| it.expires_ms.is_none_or(|old| it.is_renewed && old != at_ms);
            if self.keyspace.get(Db(0), &key).is_some_and(is_due) {
                self.apply(Effect::Edit(Db(0), key, Edit::Renew(at_ms)));
            }
        }
    }

    pub fn check_memory(&self) -> Checked<()> {
        match self.keyspace.bytes() > self.memory_bytes_max {
            true => refuse("OOM command not allowed when used memory > 'maxmemory'."),
            false => Ok(()),
        }
    }

    /// Refuses if anything since the last call went beyond the permit.
    pub fn check_permit(&mut self) -> Checked<()> {
        if mem::take(&mut self.has_trespassed) { Err(DENIED) } else { Ok(()) }
    }

    pub fn emit(&mut self, effect: Effect) {
        self.has_trespassed |= !self.permit.allows(&effect);
        self.apply(effect);
    }

    /// For the server's own effects, which need no permit.
    fn apply(&mut self, effect: Effect) {
        self.effect_bytes += effect.bytes();
        // First, so that it is rolled back if applying it panics.
        let effect = &*self.effects.push_mut(effect);
        Arc::make_mut(&mut self.keyspace).apply(effect);
    }

    pub fn edit(&mut self, key: &Blob, edit: Edit) {
        self.emit(Effect::Edit(self.db, key.clone(), edit));
    }

    /// For a command that tells of all its keys.
    pub fn database(&mut self) -> &Database {
        self.has_trespassed |= !self.permit.reads(b"");
        self.keyspace.database(self.db)
    }

    /// Deletes the key first if it has expired.
    pub fn get(&mut self, key: &Blob) -> Option<&Entry> {
        self.get_in(self.db, key)
    }

    pub fn get_in(&mut self, db: Db, key: &Blob) -> Option<&Entry> {
        self.has_trespassed |= !self.permit.reads(key);
        if self.keyspace.database(db).timers.at(0).is_some_and(|((due_ms, _), ())| *due_ms <= self.now_ms) {
            self.settle(db, key);
        }
        self.keyspace.get(db, key)
    }

    /// Returns whether there was such a key.
    pub fn delete(&mut self, key: &Blob) -> bool {
        self.get(key).is_some().then(|| self.edit(key, Edit::Delete)).is_some()
    }

    /// Expires a key, or some of its leases, if the time has come.
    pub fn settle(&mut self, db: Db, key: &Blob) {
        const LEASES_MAX: usize = 64;
        let edits = match self.keyspace.get(db, key) {
            Some(entry) if entry.expires_ms.is_some_and(|at| at <= self.now_ms) => vec![Edit::Delete],
            Some(Entry { value: Value::Queue(queue), .. }) => {
                let lapsed = queue.leases.range(0..LEASES_MAX).take_while(|((until, _), ())| *until <= self.now_ms);
                lapsed.map(|((_, id), ())| Edit::Queue(QueueEdit::Lease(*id, None))).collect()
            }
            _ => Vec::new(),
        };
        edits.into_iter().for_each(|edit| self.apply(Effect::Edit(db, key.clone(), edit)));
    }

    typed_readers! {
        string: String -> Blob,
        list: List -> List,
        hash: Hash -> Dict,
        set: Set -> Dict,
        sorted_set: SortedSet -> SortedSet,
        stream: Stream -> Stream,
        queue: Queue -> Queue,
    }
}
