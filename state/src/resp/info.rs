//! INFO, CONFIG and COMMAND: what clients and tools ask about the server. INFO needs no quorum, and tells of this
//! frontend's copy.

use super::{REDIS_VERSION, connection::OWN_COMMANDS};
use crate::{
    Blob, Permit, Reply, Store,
    commands::{self, Args},
    glob,
    limits::{DATABASES, VALUE_BYTES_MAX},
    reply::{Answer, refuse},
};

pub fn info(store: &Store, permit: &Permit, a: &Args) -> Answer {
    let (keyspace, members) = (store.machine.current(), store.group().members());
    let used = keyspace.databases().filter(|(_, database)| !database.keys.is_empty() && permit.reads(b""));
    let used = used.map(|(db, it)| format!("db{}:keys={},expires={}\n", db.0, it.keys.len(), it.timers.len()));
    let (version, leader) = (env!("CARGO_PKG_VERSION"), members.leader.map_or(0, |leader| leader.0));
    let (bytes, bytes_max, voters) = (keyspace.bytes(), store.memory_bytes_max, members.voters.len());
    let sections = [
        ("Server", format!("redis_version:{REDIS_VERSION}\nhearth_version:{version}\nredis_mode:standalone\n")),
        ("Clients", format!("total_blocking_keys:{}\n", store.machine.waiters.keys())),
        ("Memory", format!("used_memory:{bytes}\nmaxmemory:{bytes_max}\nmaxmemory_policy:noeviction\n")),
        ("Persistence", "loading:0\n".into()),
        ("Replication", "role:master\n".into()),
        (
            "Raft",
            format!("raft_leads:{}\nraft_leader:{leader}\nraft_voters:{voters}\n", u8::from(store.group().leads())),
        ),
        ("Cluster", "cluster_enabled:0\n".into()),
        ("Keyspace", used.collect()),
    ];
    let is_wanted = |name: &str| {
        a.is_empty() || a.rest.iter().any(|word| [name, "all", "default", "everything"].iter().any(|it| word.is(it)))
    };
    let wanted = sections.iter().filter(|(name, _)| is_wanted(name)).map(|(name, lines)| format!("# {name}\n{lines}"));
    Ok(Reply::Text(Blob::new(wanted.collect::<Vec<_>>().join("\n").replace('\n', "\r\n"))))
}

pub fn config(store: &Store, a: &mut Args) -> Answer {
    if !a.eat("GET") || a.is_empty() {
        return refuse("ERR only CONFIG GET is supported: settings are flags of the server");
    }
    let patterns =
        a.rest.iter().map(|_| a.pattern().map(|it| it.to_ascii_lowercase())).collect::<Result<Vec<_>, _>>()?;
    let settings = [
        ("appendonly", "yes".into()),
        ("appendfsync", "always".into()),
        ("save", String::new()),
        ("databases", DATABASES.to_string()),
        ("maxmemory", store.memory_bytes_max.to_string()),
        ("maxmemory-policy", "noeviction".into()),
        ("lua-time-limit", store.script_time_max.as_millis().to_string()),
        ("notify-keyspace-events", String::new()),
        ("proto-max-bulk-len", VALUE_BYTES_MAX.to_string()),
        ("timeout", "0".into()),
    ];
    let is_wanted = |name: &str| patterns.iter().any(|pattern| glob::matches(pattern, name.as_bytes()));
    let wanted = settings.into_iter().filter(|(name, _)| is_wanted(name));
    Ok(Reply::Map(wanted.flat_map(|(name, value)| [name.into(), value.into()]).collect()))
}

pub fn command(a: &mut Args) -> Answer {
    let names = commands::all().map(|command| command.name).chain(OWN_COMMANDS.map(|(name, _)| name));
    match (a.choice(&["COUNT", "LIST"]), a.rest) {
        (Some("COUNT"), []) => Ok(names.count().into()),
        (Some("LIST"), []) => Ok(Reply::array(names)),
        _ => refuse("ERR only COMMAND COUNT and COMMAND LIST are supported"),
    }
}
