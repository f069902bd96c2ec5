//! `--tuning name=value,...` overrides the thresholds of background work. Tests use it to make everything happen
//! within seconds.

use std::time::Duration;

use hearth_frontend::FrontendOptions;
use hearth_types::{Error, Result, parse_size};

pub fn apply(tuning: &str, options: &mut FrontendOptions) -> Result<()> {
    let mut sizes = [
        ("inline_bytes", &mut options.inline_bytes_max, 16 << 20),
        ("flush_bytes", &mut options.flush_bytes, 64 << 20),
        ("tails_bytes", &mut options.tails_bytes_max, 1 << 30),
        ("snapshot_log_bytes", &mut options.snapshot_log_bytes, 1 << 40),
        ("index_rows", &mut options.index_rows_min, 1 << 40),
    ];
    let mut times = [
        ("flush_ms", &mut options.flush_age),
        ("maintenance_ms", &mut options.maintenance_interval),
        ("lease_ms", &mut options.lease),
        ("repair_delay_ms", &mut options.repair_delay),
        ("lake_lag_ms", &mut options.lake_lag),
        ("lake_grace_ms", &mut options.lake_grace),
        ("scrub_pause_ms", &mut options.scrub_pause),
    ];
    for setting in tuning.split(',').map(str::trim).filter(|setting| !setting.is_empty()) {
        let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
        let number = |max: u64| {
            let number = parse_size(value).ok().filter(|number| (1..=max).contains(number));
            number.ok_or_else(|| Error::invalid(format_args!("--tuning: {name} takes a number from 1 to {max}")))
        };
        if let Some((_, size, max)) = sizes.iter_mut().find(|(known, ..)| *known == name) {
            **size = number(*max)?;
        } else if let Some((_, time)) = times.iter_mut().find(|(known, _)| *known == name) {
            **time = Duration::from_millis(number(u32::MAX.into())?);
        } else {
            let known: Vec<_> = sizes.iter().map(|size| size.0).chain(times.iter().map(|time| time.0)).collect();
            return Err(Error::invalid(format_args!("--tuning: '{name}' is none of {}", known.join(", "))));
        }
    }
    Ok(())
}
