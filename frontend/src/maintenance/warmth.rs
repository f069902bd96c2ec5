//! Has each backend load the lists of the tablets that it searches most, whenever those are other files than before or
//! it has lost some. Only the catalog knows a tablet's files, and only the backend how often it is searched.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use hearth_catalog::Role;
use hearth_rpc::{ObjectWork, Searched};
use hearth_types::{ErrorKind, FileName, NodeId, Result, tier::Tier};
use tokio::time::sleep;

use crate::node::Node;

/// In maintenance intervals.
const ROUND_INTERVALS: u32 = 5;
/// Of the vector cache. The rest is left to what is searched now and then.
const CACHE_SHARE: f64 = 0.75;

/// What one run of a backend has been told to load.
type Loaded = HashSet<(u64, FileName, Tier)>;

pub(super) async fn keep_warm(node: Arc<Node>) {
    let mut loaded: HashMap<NodeId, Loaded> = HashMap::new();
    loop {
        sleep(node.options.maintenance_interval * ROUND_INTERVALS).await;
        let catalog = node.machine.current();
        let has_work = node.is_in_charge() && catalog.tables.values().any(|table| !table.centroids.is_empty());
        let backends = if has_work { node.serving(&catalog, Role::Backend) } else { Vec::new() };
        drop(catalog);
        loaded.retain(|backend, _| backends.contains(backend));
        for backend in backends {
            if let Err(error) = warm(&node, backend, loaded.entry(backend).or_default()).await {
                // A store that is down is worth another try. A damaged file is not.
                if error.kind == ErrorKind::Unavailable {
                    loaded.remove(&backend);
                }
                tracing::debug!("cannot warm backend {backend}: {error}");
            }
        }
    }
}

async fn warm(node: &Node, backend: NodeId, loaded: &mut Loaded) -> Result<()> {
    let backend = node.backends.get(backend);
    let (Searched { run, tablets }, catalog) = (backend.most_searched().await?, node.machine.current());
    let tables = catalog.tables.values().flat_map(|table| table.def.indexes.iter().map(move |index| (index.id, table)));
    let (tables, before): (HashMap<_, _>, _) = (tables.collect(), std::mem::take(loaded));
    let (mut room, mut due) = (node.globals.lock().backend.vector_cache_bytes as f64 * CACHE_SHARE, Vec::new());
    for (index, tablet) in tablets {
        let segments =
            tables.get(&index).and_then(|table| table.tablets.get(&tablet)).into_iter().flat_map(|it| &it.segments);
        for (segment, lists) in segments.filter_map(|segment| Some((segment, segment.index(index)?))) {
            let key = (run, lists.file.name, segment.tier());
            room -= lists.file.bytes as f64;
            if room >= 0.0 && loaded.insert(key) && !before.contains(&key) {
                due.push((segment.clone(), index));
            }
        }
    }
    if due.is_empty() { Ok(()) } else { backend.objects(ObjectWork::LoadLists(due)).await }
}
