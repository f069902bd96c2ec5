//! Builds a stand-in for NVIDIA's driver, which runs the kernels on the host. A process finds it through
//! [`environment`]. The tests of SQL build it too, with the same `flags`.
//!
//! A setting is read from the variable `CUDA_STAND_IN_<NAME>` when the library is loaded. Within the process, the
//! exported function `stand_in_variable(name)` gives the address of a setting or a count, as an atomic `long`.
//!
//! | Setting | Meaning |
//! |---|---|
//! | `MEMORY` | The device's bytes. |
//! | `CAPABILITY` | Its major compute capability. |
//! | `FAIL_CALL` | From this value of `CALLS` on, every call fails. Zero for never. |
//! | `CORRUPT` | 1 assigns a row wrongly, 2 returns wrong rows, and 3 returns a row that does not exist. |
//! | `HOLD` | While it is set, launches wait, and set `HELD`. |
//!
//! The counts are `CALLS`, `LAUNCHES` and `ALLOCATED` bytes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

/// The variables that make a new process find the stand-in before any real driver.
pub fn environment() -> [(&'static str, String); 2] {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    // Relative to the crate, since another checkout may have built this program into a shared target folder.
    let folder = FOLDER.get_or_init(|| build(Path::new("tests/stand_in/driver.c")));
    [("LD_LIBRARY_PATH", folder.display().to_string()), ("CUDA_VISIBLE_DEVICES", "0".into())]
}

fn build(source: &Path) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cuda-stand-in");
    std::fs::create_dir_all(&folder).unwrap();
    // Another test program may have the library open.
    let draft = folder.join(std::process::id().to_string());
    // A fortified longjmp refuses to change stacks, and so does a shadow stack.
    let mut compiler = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    compiler.args(include_str!("flags").split_whitespace());
    compiler.args(cfg!(target_arch = "x86_64").then_some("-fcf-protection=none"));
    let status = compiler.arg(source).arg("-lm").arg("-o").arg(&draft).status().expect("a C compiler");
    assert!(status.success(), "the stand-in does not compile");
    std::fs::rename(draft, folder.join("libcuda.so")).unwrap();
    folder
}
