use bytes::Bytes;
use hearth_consensus::StateMachine;
use hearth_types::{vector::Dims, *};

use crate::*;

const VECTOR: FieldId = FieldId(1);
const FOUNDER: NodeId = NodeId(1);

struct Log {
    machine: CatalogMachine,
    index: u64,
    table: TableId,
    tablet: TabletId,
}

impl Log {
    /// With one table, of one tablet and one vector column.
    fn new() -> Self {
        let mut log = Self { machine: CatalogMachine::default(), index: 0, table: TableId(0), tablet: TabletId(0) };
        let def = TableDef {
            database: "default".into(),
            name: "t".into(),
            columns: vec![Column::new(VECTOR, "v".into(), ColumnType::Vector(None))],
            partitions: vec![Partition { name: "t".into(), ..Partition::default() }],
            buckets: 1,
            replication_num: 1,
            ..TableDef::default()
        };
        log.commit(Command::Found { cluster: 1, founder: Member::new(1, true, true) }).unwrap();
        log.commit(Command::CreateTable { def: Box::new(def), staged: None }).unwrap();
        let def = log.machine.current().table("default", "t").unwrap().def.clone();
        Self { table: def.id, tablet: def.partitions[0].tablets[0], ..log }
    }

    fn commit(&mut self, command: Command) -> Result<Version> {
        self.index += 1;
        self.machine.apply(self.index, command)
    }

    fn job(&mut self) -> JobId {
        JobId(self.commit(Command::BeginJob(Lease { owner: FOUNDER, ..Lease::default() })).unwrap().0)
    }

    fn insert(&mut self, dim: u32, label: Option<(&str, u64)>) -> Result<Version> {
        let piece = TailPiece {
            version: Version(0),
            step: 1,
            supersedes: false,
            rows: 1,
            keys: Default::default(),
            ipc: Bytes::from_static(b"rows"),
        };
        let label =
            label.map(|(text, unix_seconds)| Label { database: "default".into(), text: text.into(), unix_seconds });
        let (pieces, dims) = (vec![(self.tablet, piece)], vec![(VECTOR, Dims { min: dim, max: dim })]);
        self.commit(Command::Write(Write {
            tables: vec![TableWrite { pieces, dims, ..self.part() }],
            label,
            ..Write::default()
        }))
    }

    fn def(&self) -> TableDef {
        TableDef::clone(&self.machine.current().tables[&self.table].def)
    }

    fn part(&self) -> TableWrite {
        TableWrite { table: self.table, revision: self.def().revision, ..TableWrite::default() }
    }

    fn load(&mut self, job: JobId) -> Result<Version> {
        let tables = vec![TableWrite { segments: vec![(self.tablet, segment(job, 1, Version(0)))], ..self.part() }];
        self.commit(Command::Write(Write { tables, jobs: vec![job], copies: vec![(file(job), FOUNDER)], label: None }))
    }

    fn swap(&mut self, job: JobId, change: Change) -> Result<Version> {
        let copies = vec![(file(job), FOUNDER)];
        self.commit(Command::Swap(Swap { job, table: self.table, changes: vec![change], copies }))
    }

    fn rows(&self) -> u64 {
        self.machine.current().tables[&self.table].rows()
    }
}

fn file(job: JobId) -> FileName {
    FileName { job, ordinal: 0, kind: FileKind::Segment }
}

fn segment(job: JobId, rows: u32, version: Version) -> SegmentMeta {
    let file = FileMeta { name: file(job), bytes: 1, checksum: 0 };
    SegmentMeta { file, rows, decoded_bytes: 1, version, ..SegmentMeta::default() }
}

#[test]
fn of_two_flushes_of_one_tail_the_second_loses_and_later_rows_stay() {
    let mut log = Log::new();
    let (first, last) = (log.insert(2, None).unwrap(), log.insert(2, None).unwrap());
    let (jobs, tablet) = ([log.job(), log.job()], log.tablet);
    log.insert(2, None).unwrap();
    let outcomes = jobs.map(|job| log.swap(job, Change::Flush { tablet, first, segment: segment(job, 2, last) }));
    assert_eq!(outcomes.map(|outcome| outcome.err().map(|error| error.kind)), [None, Some(ErrorKind::Conflict)]);
    assert_eq!((log.rows(), log.machine.current().tail_bytes), (3, 4));
}

#[test]
fn merged_history_stays_before_the_tombstones_that_were_forgotten_at_its_version() {
    let mut log = Log::new();
    let (first, last) = (log.insert(2, None).unwrap(), log.insert(2, None).unwrap());
    let ([a, b, forgetting, merged], tablet) = ([(); 4].map(|()| log.job()), log.tablet);
    for (job, version, inputs) in
        [(a, first, vec![]), (b, last, vec![]), (forgetting, last, vec![]), (merged, last, vec![file(a), file(b)])]
    {
        let segment = SegmentMeta { supersedes: job == forgetting, ..segment(job, 1, version) };
        log.swap(job, Change::History { tablet, inputs, segment }).unwrap();
    }
    let catalog = log.machine.current();
    let order: Vec<_> = catalog.tables[&log.table].history().map(|(_, it)| it.file.name.job).collect();
    assert_eq!(order, [merged, forgetting]);
}

#[test]
fn a_file_is_needed_while_its_job_is_open_or_any_held_catalog_names_it() {
    let mut log = Log::new();
    let [a, b, merged, aborted] = [(); 4].map(|()| log.job());
    log.load(a).and_then(|_| log.load(b)).unwrap();
    let reader = log.machine.current();
    let needed = |log: &Log| [a, b, merged, aborted].map(|job| log.machine.needed().contains(file(job), FOUNDER));
    assert_eq!(needed(&log), [true; 4]);

    let tablet = log.tablet;
    let merge = |job, rows| Change::Compact {
        tablet,
        inputs: vec![file(a), file(b)],
        outputs: vec![segment(job, rows, Version(9))],
        alone_with: None,
    };
    assert_eq!(log.swap(merged, merge(merged, 1)).unwrap_err().kind, ErrorKind::Internal);
    log.swap(merged, merge(merged, 2)).unwrap();
    assert_eq!(log.swap(aborted, merge(aborted, 2)).unwrap_err().kind, ErrorKind::Conflict);
    log.commit(Command::AbortJobs(vec![aborted])).unwrap();
    assert_eq!(needed(&log), [true, true, true, false]);
    drop(reader);
    assert_eq!(needed(&log), [false, false, true, false]);
    // Its files may be gone, so it must never commit.
    assert!(log.load(aborted).is_err());
    assert_eq!(log.rows(), 2);
}

#[test]
fn a_write_that_raced_an_index_is_held_to_its_dimension() {
    let mut log = Log::new();
    log.insert(2, None).unwrap();
    let index = IndexDef {
        id: IndexId(0),
        name: "i".into(),
        field: VECTOR,
        metric: Metric::L2,
        nlist: None,
        dim: None,
        comment: "".into(),
    };
    log.commit(Command::Alter(vec![Alter { def: TableDef { indexes: vec![index], ..log.def() }, checked_at: None }]))
        .unwrap();
    assert_eq!(log.insert(3, Some(("a", 0))).unwrap_err().code, Code::WRONG_VALUE);
    // The refusal left nothing behind: neither the length nor the label.
    log.insert(2, Some(("a", 0))).unwrap();
    assert_eq!(log.rows(), 2);
}

#[test]
fn labels_and_tails_survive_a_snapshot_and_labels_expire() {
    let mut log = Log::new();
    log.insert(2, Some(("a", 0))).unwrap();
    let restored = codec::decode(&codec::encode(&log.machine.state()).unwrap()).unwrap();
    let before = std::mem::take(&mut log.machine).current();
    log.machine.restore(restored);
    assert_eq!(log.machine.current().tables[&log.table].tablets, before.tables[&log.table].tablets);
    assert_eq!(log.insert(2, Some(("a", 1))).unwrap_err().code, Code::LABEL_EXISTS);
    log.insert(2, Some(("b", 4 * 24 * 60 * 60))).unwrap();
    log.insert(2, Some(("a", 4 * 24 * 60 * 60))).unwrap();
}

#[test]
fn no_commit_takes_away_the_last_copy_of_a_segment() {
    let (mut log, second) = (Log::new(), NodeId(2));
    let (load, table, tablet) = (log.job(), log.table, log.tablet);
    log.load(load).unwrap();
    let drop_founder = Command::SetStanding(FOUNDER, Role::Backend, None);
    assert!(log.commit(drop_founder.clone()).unwrap_err().message.contains("last backend"));
    for _ in 0..2 {
        log.commit(Command::Join(Member::new(2, false, true))).unwrap();
    }
    assert!(log.machine.current().nodes(Role::Backend).eq([FOUNDER, second]));
    assert!(log.commit(drop_founder.clone()).unwrap_err().message.contains("only copy"));

    log.commit(Command::Rehome(table, vec![(tablet, vec![second])])).unwrap();
    let mut holders_after = |added| {
        let (job, surplus) = (log.job(), vec![(tablet, file(load), FOUNDER)]);
        log.commit(Command::Replicate(Replicate { job, table, added, surplus })).unwrap();
        log.machine.current().tables[&table].holders(file(load)).to_vec()
    };
    assert_eq!(holders_after(vec![]), [FOUNDER]);
    assert_eq!(holders_after(vec![(file(load), second)]), [second]);
    assert!(!log.machine.needed().contains(file(load), FOUNDER));

    // A load that only the dropped backend took must not commit.
    let late = log.job();
    log.commit(drop_founder).unwrap();
    assert_eq!(log.load(late).unwrap_err().kind, ErrorKind::Conflict);
}
