//! The metrics of any node's process. Those that come from /proc are left out where there is none.

use std::fs;

use hearth_storage::Meter;
use hearth_types::tier::Origin;

use super::Page;

/// The unit of /proc's times, whatever the kernel's own clock.
const TICKS_PER_SECOND: f64 = 100.0;

fn figure(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

pub fn process_metrics(page: &mut Page) {
    page.gauge("hearth_build_info", "The release.").sample(&[("version", env!("CARGO_PKG_VERSION"))], 1);
    let [stat, status, limits, io, system] = ["self/stat", "self/status", "self/limits", "self/io", "stat"]
        .map(|name| fs::read_to_string(format!("/proc/{name}")).unwrap_or_default());
    // The second field is the program's name, which can have spaces.
    let seconds = |field: usize| {
        let ticks: f64 = stat.rsplit_once(')')?.1.split_whitespace().nth(field - 3)?.parse().ok()?;
        Some(ticks / TICKS_PER_SECOND)
    };
    if let Some((user, kernel)) = seconds(14).zip(seconds(15)) {
        page.counter("process_cpu_seconds_total", "Processor time used.").sample(&[], user + kernel);
    }
    let started = figure(&system, "btime").zip(seconds(22)).map(|(booted, after)| booted + after as u64);
    let open_files = fs::read_dir("/proc/self/fd").ok().map(|files| files.count() as u64);
    let gauges = [
        ("process_start_time_seconds", "When the process started, in Unix time.", started),
        ("process_resident_memory_bytes", "Resident memory.", figure(&status, "VmRSS:").map(|kib| kib << 10)),
        ("process_threads", "Threads.", figure(&status, "Threads:")),
        ("process_open_fds", "Open files and sockets.", open_files),
        ("process_max_fds", "The limit on open files and sockets.", figure(&limits, "Max open files")),
    ];
    for (name, help, value) in gauges {
        if let Some(value) = value {
            page.gauge(name, help).sample(&[], value);
        }
    }
    if let Some((read, written)) = figure(&io, "read_bytes:").zip(figure(&io, "write_bytes:")) {
        page.counter("hearth_disk_bytes_total", "Bytes moved to and from disks.");
        page.sample(&[("direction", "read")], read);
        page.sample(&[("direction", "written")], written);
    }
    let totals = || Origin::ALL.into_iter().zip(Meter::totals());
    page.counter("hearth_tier_read_bytes_total", "Bytes that this node has read from each tier.");
    totals().for_each(|(origin, traffic)| page.sample(&[("tier", origin.name())], traffic.bytes));
    page.counter("hearth_tier_reads_total", "The requests that read them.");
    totals().for_each(|(origin, traffic)| page.sample(&[("tier", origin.name())], traffic.requests));
}
