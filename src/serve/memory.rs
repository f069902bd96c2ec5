//! The memory limit: what it defaults to, and how it is shared out.

use std::{fs, path::Path};

use hearth_types::{Error, Result};

const LIMIT_BYTES_MIN: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub query_bytes: u64,
    pub data_cache_bytes: u64,
    pub vector_cache_bytes: u64,
}

impl Budget {
    /// Vector indexes get a quarter unless told otherwise. Queries get two thirds of the rest.
    pub fn split(limit_bytes: u64, vector_cache_bytes: Option<u64>) -> Result<Self> {
        if limit_bytes < LIMIT_BYTES_MIN {
            return Err(Error::invalid(format_args!("--memory-limit must be at least {}MiB", LIMIT_BYTES_MIN >> 20)));
        }
        let vector_cache_bytes = vector_cache_bytes.unwrap_or(limit_bytes / 4);
        let rest = limit_bytes.saturating_sub(vector_cache_bytes);
        if rest < LIMIT_BYTES_MIN / 2 {
            let (limit, kept) = (limit_bytes >> 20, (LIMIT_BYTES_MIN / 2) >> 20);
            let message = format!("--vector-cache-size must leave {kept}MiB of the memory limit, which is {limit}MiB");
            return Err(Error::invalid(message));
        }
        Ok(Self { query_bytes: rest - rest / 3, data_cache_bytes: rest / 3, vector_cache_bytes })
    }

    pub fn limit_bytes(&self) -> u64 {
        self.query_bytes + self.data_cache_bytes + self.vector_cache_bytes
    }

    pub fn for_this_machine() -> Result<Self> {
        Self::split(default_limit(), None)
    }
}

/// mimalloc keeps what has been freed for a second, and on an idle thread for ever.
pub fn release() {
    unsafe extern "C" {
        fn mi_collect(force: bool);
    }
    // SAFETY: it is part of the global allocator's library, and may be called on any thread at any time.
    unsafe { mi_collect(true) }
}

/// 80% of the machine's memory, or of the tightest cgroup around this process.
pub fn default_limit() -> u64 {
    // SAFETY: sysconf takes no pointer, and answers -1 for what it does not know.
    let (pages, page_bytes) = unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    let machine = (pages.max(0) as u64).saturating_mul(page_bytes.max(0) as u64);
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    machine.min(cgroup_limit(&cgroups, Path::new("/sys/fs/cgroup")).unwrap_or(u64::MAX)) / 5 * 4
}

fn cgroup_limit(memberships: &str, mount: &Path) -> Option<u64> {
    let limit_of = |membership: &str| {
        let (controllers, group) = membership.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group| fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse::<u64>().ok();
        Path::new(group).ancestors().filter_map(read).min()
    };
    memberships.lines().filter_map(limit_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shares_add_up_to_the_limit() {
        let budget = Budget { query_bytes: 2 << 30, data_cache_bytes: 1 << 30, vector_cache_bytes: 1 << 30 };
        assert_eq!(Budget::split(4 << 30, None), Ok(budget));
        assert_eq!(Budget::split(4 << 30, Some(0)).map(|b| b.query_bytes + b.data_cache_bytes), Ok(4 << 30));
        assert!(Budget::split(4 << 30, Some(4 << 30)).is_err());
    }

    #[test]
    fn a_parent_cgroup_limits_its_children() {
        let mount = tempfile::tempdir().unwrap();
        fs::create_dir_all(mount.path().join("pod/server")).unwrap();
        fs::write(mount.path().join("pod/memory.max"), "1000\n").unwrap();
        fs::write(mount.path().join("pod/server/memory.max"), "max\n").unwrap();
        assert_eq!(cgroup_limit("3:cpu:/other\n0::/pod/server\n", mount.path()), Some(1000));
        assert_eq!(cgroup_limit("0::/\n", mount.path()), None);
    }
}
