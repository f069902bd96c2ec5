//! What the operating system has left for this process: memory, disk, descriptors and CPU.

use std::{
    fs::File,
    io, mem,
    os::{fd::AsRawFd, unix::fs::FileExt},
    sync::LazyLock,
    time::Duration,
};

const RESERVE_BYTES_MAX: u64 = 256 << 20;

/// The process's own memory, without the pages of its program. 0 where the system does not say.
pub fn resident_bytes() -> u64 {
    // Kept open, since descriptors may run out just when this matters.
    static COUNTS: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/self/statm").ok());
    let mut text = [0; 160];
    let length = COUNTS.as_ref().and_then(|file| file.read_at(&mut text, 0).ok()).unwrap_or(0);
    let mut pages = str::from_utf8(&text[..length]).unwrap_or_default().split(' ').skip(1).flat_map(str::parse::<u64>);
    let (resident, of_files) = (pages.next().unwrap_or(0), pages.next().unwrap_or(0));
    // SAFETY: sysconf takes no pointer.
    resident.saturating_sub(of_files) * unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64
}

/// The end of a disk is kept for the logs. A log that cannot be written stops its node, and then nobody can drop a table.
#[derive(Clone, Copy)]
pub enum Reserve {
    /// For what brings new bytes: rows, uploads and spills.
    Whole = 1,
    /// For data files, so that the rows which were accepted can still be flushed.
    Half = 2,
}

/// The bytes that may still be written to this file's disk.
pub fn room(file: &File, reserve: Reserve) -> u64 {
    // SAFETY: it is plain integers, and the call fills it in and keeps nothing.
    let (failed, disk) = unsafe {
        let mut disk: libc::statvfs = mem::zeroed();
        (libc::fstatvfs(file.as_raw_fd(), &mut disk) != 0, disk)
    };
    let [free, all] =
        [disk.f_bavail, disk.f_blocks].map(|blocks| (u128::from(blocks) * u128::from(disk.f_frsize)) as u64);
    // Some file systems report no size.
    if failed || all == 0 { u64::MAX } else { free.saturating_sub(RESERVE_BYTES_MAX.min(all / 16) / reserve as u64) }
}

pub fn check_room(file: &File, bytes: u64, reserve: Reserve) -> io::Result<()> {
    if room(file, reserve) <= bytes {
        return Err(io::Error::new(
            io::ErrorKind::StorageFull,
            "the disk is nearly full: free some space, or drop a table",
        ));
    }
    Ok(())
}

/// Whether this new descriptor is in the last quarter of those allowed. The kernel gives out the lowest free number.
pub fn is_among_last_descriptors(descriptor: &impl AsRawFd) -> bool {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call gets a pointer to a live `rlimit`, and keeps nothing.
    let is_known = unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) } == 0;
    is_known && descriptor.as_raw_fd() as libc::rlim_t >= limit.rlim_cur / 4 * 3
}

/// Has this thread leave its core to any other that wakes, as far as the system allows.
pub fn give_way() {
    // A greater niceness would leave it too little beside the machine's other processes.
    #[cfg(target_os = "linux")]
    schedule(true, 4, Duration::from_millis(6));
}

/// The calling thread keeps its share of a core, but a thread that wakes for a short request need not wait for it.
pub fn allow_interruptions() {
    #[cfg(target_os = "linux")]
    schedule(false, i32::MIN, Duration::from_millis(4));
}

/// Since Linux 6.12, a thread that wakes preempts at once only one with a longer slice than its own, which is under 3 ms.
#[cfg(target_os = "linux")]
fn schedule(is_batch: bool, niceness_min: i32, slice: Duration) {
    // SAFETY: it is plain integers, which the call only reads. On Linux, 0 names the calling thread in each call.
    unsafe {
        let policy = if is_batch { libc::SCHED_BATCH } else { libc::sched_getscheduler(0) };
        let mut wanted: libc::sched_attr = mem::zeroed();
        (wanted.size, wanted.sched_policy) = (size_of_val(&wanted) as u32, policy as u32);
        (wanted.sched_nice, wanted.sched_runtime) =
            (libc::getpriority(libc::PRIO_PROCESS, 0).max(niceness_min), slice.as_nanos() as u64);
        libc::syscall(libc::SYS_sched_setattr, 0, &wanted, 0);
    }
}
