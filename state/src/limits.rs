//! The fixed limits. `docs/limits.md` says what happens at each.

pub const DATABASES: usize = 16;
pub const KEY_BYTES_MAX: usize = 64 << 10;
/// Of one argument, and of a string that APPEND or SETRANGE makes.
pub const VALUE_BYTES_MAX: usize = 16 << 20;
/// Of a command, and of all that one connection has queued or watches. Each argument counts [`ITEM_BYTES`] more.
pub const COMMAND_BYTES_MAX: usize = 32 << 20;
/// What an argument or an element of a reply takes in memory, beside its bytes.
pub const ITEM_BYTES: usize = 32;
/// What a client may send ahead while it is blocked, or is not reading its replies.
pub const INPUT_BYTES_MAX: usize = 64 << 20;
pub const INLINE_BYTES_MAX: usize = 64 << 10;
/// Of a command from a client that has yet to log in.
pub const STRANGER_BYTES_MAX: usize = 16 << 10;
/// What one command, script or transaction may add to the log. With a full batch it must fit in one Raft entry.
pub const EFFECT_BYTES_MAX: usize = 48 << 20;
pub const REPLY_BYTES_MAX: usize = 128 << 20;
/// Of a glob pattern or a channel's name. Matching costs the product of two lengths.
pub const PATTERN_BYTES_MAX: usize = 1 << 10;
/// What one command may read of its pattern, beyond 16 bytes for each byte of a name.
pub const RETRIED_BYTES_MAX: usize = 1 << 22;
pub const CHANNELS_MAX: usize = 65_536;
pub const PATTERNS_MAX: usize = 256;
/// Messages that a subscriber has yet to read.
pub const INBOX_BYTES_MAX: usize = 32 << 20;
pub const SCRIPT_BYTES_MAX: usize = 1 << 20;
/// The words `and`, `or`, `elseif` and `break`. Lua compiles a chain of them in quadratic time, with no hook to stop it.
pub const SCRIPT_JUMPS_MAX: usize = 4_096;
pub const SCRIPT_MEMORY_BYTES_MAX: usize = 64 << 20;
/// Beyond this many, EVAL runs a script without keeping it for EVALSHA.
pub const SCRIPTS_KEPT_MAX: usize = 10_000;
/// Of the tables in a script's reply, and of JSON.
pub const NESTING_MAX: usize = 100;
