//! Keeps centroids and whole segments' lists on the device, within a budget. The least recently used leave first,
//! after any whose originals have been dropped. What a search has pinned never leaves.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use bytemuck::{Zeroable, cast_slice};

use super::driver::{Device, Memory};
use super::layout::{Entry, arrange};
use super::{Fallback, lock};
use crate::{Centroids, Lists};

/// Tells its owner from every other, wherever it moves, and shows when it has been dropped.
#[derive(Default)]
pub(crate) struct Identity(Arc<()>);

impl Identity {
    /// No other has it while a `Weak` of this one remains.
    pub(super) fn key(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

/// The arrays of some centroids (points, spreads) or lists (coarse, fine, rows, entries) on the device.
pub(super) struct Resident {
    memory: Memory,
    pub addresses: [u64; 4],
}

pub(super) struct Pinned {
    pub centroids: Arc<Resident>,
    pub lists: Vec<Arc<Resident>>,
}

#[derive(Clone, Copy)]
enum Original<'a> {
    Centroids(&'a Centroids),
    Lists(&'a Lists, usize),
}

impl<'a> Original<'a> {
    fn all(centroids: &'a Centroids, lists: &[&'a Lists]) -> Vec<Original<'a>> {
        let lists = lists.iter().map(|lists| Original::Lists(lists, centroids.nlist()));
        [Original::Centroids(centroids)].into_iter().chain(lists).collect()
    }

    fn identity(self) -> &'a Identity {
        match self {
            Original::Centroids(centroids) => &centroids.identity,
            Original::Lists(lists, _) => &lists.identity,
        }
    }

    /// The arrays that are copied as they are.
    fn arrays(self) -> [&'a [u8]; 3] {
        match self {
            Original::Centroids(centroids) => {
                [cast_slice(&centroids.table.points), cast_slice(&centroids.spreads), &[]]
            }
            Original::Lists(lists, _) => [cast_slice(&lists.coarse), cast_slice(&lists.fine), cast_slice(&lists.rows)],
        }
    }

    fn layout(self) -> ([u64; 4], usize) {
        let [first, second, third] = self.arrays().map(<[u8]>::len);
        let entries = if let Original::Lists(_, nlist) = self { nlist } else { 0 };
        arrange([first, second, third, entries * size_of::<Entry>()])
    }

    fn copy_to(self, memory: Memory) -> Result<Resident, Fallback> {
        let addresses = self.layout().0.map(|offset| memory.address + offset);
        self.arrays().iter().zip(addresses).try_for_each(|(array, address)| memory.write(address, array))?;
        if let Original::Lists(lists, nlist) = self {
            let mut entries = vec![Entry::zeroed(); nlist];
            for crate::lists::Entry { list, positions, radius } in lists.entries() {
                entries[list as usize] = Entry { start: positions.start, end: positions.end, radius };
            }
            memory.write(addresses[3], &entries)?;
        }
        Ok(Resident { memory, addresses })
    }
}

pub(super) struct Cache {
    device: Arc<Device>,
    budget_bytes: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    slots: HashMap<usize, Slot>,
    bytes: usize,
    clock: u64,
    uploads: u64,
}

struct Slot {
    resident: Arc<Resident>,
    original: Weak<()>,
    used: u64,
}

impl Cache {
    pub fn new(device: Arc<Device>, budget_bytes: usize) -> Cache {
        Cache { device, budget_bytes: budget_bytes.into(), state: Mutex::default() }
    }

    pub fn set_budget(&self, bytes: usize) {
        self.budget_bytes.store(bytes, Relaxed);
        let mut state = lock(&self.state);
        while state.bytes > bytes && state.evict(|_| true) {}
    }

    pub fn free_dropped(&self) {
        let mut state = lock(&self.state);
        while state.evict(|slot| slot.original.strong_count() == 0) {}
    }

    /// The bytes held, and the uploads so far.
    pub fn usage(&self) -> (usize, u64) {
        let state = lock(&self.state);
        (state.bytes, state.uploads)
    }

    /// What [`Cache::pin`] would copy, or `None` if it would exceed the budget.
    pub fn missing_bytes(&self, centroids: &Centroids, lists: &[&Lists]) -> Option<usize> {
        let (originals, state) = (Original::all(centroids, lists), lock(&self.state));
        let missing = originals.iter().filter(|original| !state.slots.contains_key(&original.identity().key()));
        self.fits(&originals).then(|| missing.map(|original| original.layout().1).sum())
    }

    fn fits(&self, originals: &[Original]) -> bool {
        originals.iter().map(|original| original.layout().1).sum::<usize>() <= self.budget_bytes.load(Relaxed)
    }

    /// Makes them all resident until the result is dropped.
    pub fn pin(&self, centroids: &Centroids, lists: &[&Lists]) -> Result<Pinned, Fallback> {
        let originals = Original::all(centroids, lists);
        if lists.iter().any(|lists| lists.fingerprint != centroids.fingerprint) {
            return Err(Fallback::Unsuited("the lists belong to other centroids"));
        } else if lists.iter().any(|lists| !lists.absent.is_empty()) {
            return Err(Fallback::Unsuited("some lists have not been fetched"));
        } else if !self.fits(&originals) {
            return Err(Fallback::Full);
        }
        let mut state = lock(&self.state);
        // Those that are there are pinned first, lest they make room for the others.
        let _present: Vec<_> = originals.iter().map(|original| state.touch(original.identity())).collect();
        let mut pin = |original: &Original| match state.touch(original.identity()) {
            Some(resident) => Ok(resident),
            None => self.upload(&mut state, *original),
        };
        Ok(Pinned { centroids: pin(&originals[0])?, lists: originals[1..].iter().map(pin).collect::<Result<_, _>>()? })
    }

    fn upload(&self, state: &mut State, original: Original) -> Result<Arc<Resident>, Fallback> {
        let bytes = original.layout().1;
        while state.evict(|slot| slot.original.strong_count() == 0) {}
        while state.bytes + bytes > self.budget_bytes.load(Relaxed) {
            state.evict(|_| true).then_some(()).ok_or(Fallback::Full)?;
        }
        let resident = Arc::new(original.copy_to(self.allocate(state, bytes)?)?);
        (state.bytes, state.uploads, state.clock) = (state.bytes + bytes, state.uploads + 1, state.clock + 1);
        let identity = original.identity();
        let slot = Slot { resident: resident.clone(), original: Arc::downgrade(&identity.0), used: state.clock };
        state.slots.insert(identity.key(), slot);
        Ok(resident)
    }

    /// The device may be full before the budget is, since other programs share it.
    fn allocate(&self, state: &mut State, bytes: usize) -> Result<Memory, Fallback> {
        loop {
            match self.device.allocate(bytes) {
                Err(Fallback::Full) if state.evict(|_| true) => {}
                result => return result,
            }
        }
    }
}

impl State {
    fn touch(&mut self, identity: &Identity) -> Option<Arc<Resident>> {
        let slot = self.slots.get_mut(&identity.key())?;
        self.clock += 1;
        slot.used = self.clock;
        Some(slot.resident.clone())
    }

    /// Frees the least recently used of the slots that are `eligible` and not pinned, if there is one.
    fn evict(&mut self, eligible: impl Fn(&Slot) -> bool) -> bool {
        let idle = self.slots.iter().filter(|(_, slot)| Arc::strong_count(&slot.resident) == 1 && eligible(slot));
        let oldest = idle.min_by_key(|(_, slot)| slot.used).map(|(&key, _)| key);
        let Some(slot) = oldest.and_then(|key| self.slots.remove(&key)) else { return false };
        self.bytes -= slot.resident.memory.bytes;
        true
    }
}

/// Working memory, outside the budget. It is kept between launches, because freeing waits for the whole device.
#[derive(Default)]
pub(super) struct Scratch(Option<Memory>);

impl Scratch {
    /// Room for arrays of these sizes, and their addresses.
    pub fn carve<const N: usize>(&mut self, cache: &Cache, sizes: [usize; N]) -> Result<(&Memory, [u64; N]), Fallback> {
        let (offsets, bytes) = arrange(sizes);
        let memory = match self.0.take().filter(|memory| memory.bytes >= bytes) {
            Some(memory) => memory,
            None => cache.allocate(&mut lock(&cache.state), bytes.next_power_of_two())?,
        };
        let addresses = offsets.map(|offset| memory.address + offset);
        Ok((self.0.insert(memory), addresses))
    }
}
