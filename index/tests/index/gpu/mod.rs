//! The GPU path against the CPU's, through cudarc and a stand-in for the driver.
//!
//! With `HEARTH_TEST_REAL_GPU` set, the tests in [`agreement`] use the machine's own driver instead.

mod agreement;
mod faults;
mod sharing;
#[path = "../../stand_in/mod.rs"]
mod stand_in;

use std::ffi::{CStr, c_char};
use std::process::Command;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use hearth_index::*;
use rand::prelude::*;

use crate::data::*;

const CHILD: &str = "HEARTH_TEST_CHILD";

/// Runs the calling test again in a process of its own, since the driver is found when a process starts.
fn isolated_with(variables: &[(&str, &str)], test: impl FnOnce()) {
    if std::env::var_os(CHILD).is_some() {
        return test();
    }
    let path = std::any::type_name_of_val(&test);
    let name = path.split_once("::").unwrap().1.trim_end_matches("::{{closure}}");
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", name]).env(CHILD, "1").envs(stand_in::environment());
    let output = child.envs(variables.iter().copied()).output().unwrap();
    let [out, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && out.contains(" 1 passed"), "{}\n{out}\n{errors}", output.status);
}

fn isolated(test: impl FnOnce()) {
    isolated_with(&[], test);
}

fn on_any_device(test: impl FnOnce()) {
    if std::env::var_os("HEARTH_TEST_REAL_GPU").is_some() { test() } else { isolated(test) }
}

fn variable(name: &CStr) -> &'static AtomicI64 {
    type Lookup = unsafe extern "C" fn(*const c_char) -> Option<&'static AtomicI64>;
    // SAFETY: the stand-in exports a function of this type, and is never unloaded.
    unsafe { cudarc::driver::sys::culib().get::<Lookup>("stand_in_variable").unwrap()(name.as_ptr()).unwrap() }
}

fn get(name: &CStr) -> i64 {
    variable(name).load(SeqCst)
}

fn set(name: &CStr, value: i64) {
    variable(name).store(value, SeqCst);
}

fn open() -> Gpu {
    Gpu::open(usize::MAX).unwrap()
}

fn parts<'a>(segments: &'a [Segment]) -> Vec<Part<'a>> {
    segments.iter().map(Segment::part).collect()
}

/// Vectors, some more to search for, and centroids.
struct Table {
    vectors: Vec<f32>,
    queries: Vec<f32>,
    centroids: Centroids,
}

impl Table {
    fn new(shape: Shape, metric: Metric, rows: usize, dim: usize, nlist: usize) -> Table {
        let mut vectors = generate(shape, rows + 80, dim, &mut StdRng::seed_from_u64((rows + dim) as u64));
        let queries = vectors.split_off(rows * dim);
        Table { centroids: Centroids::train(&vectors, dim, nlist, metric, 1), vectors, queries }
    }

    fn small() -> Table {
        Table::new(Shape::Embedded, Metric::L2, 1200, 24, 8)
    }

    fn segments(&self, count: usize) -> Vec<Segment<'_>> {
        let dim = self.centroids.dim();
        let shares = self.vectors.chunks((self.vectors.len() / dim).div_ceil(count) * dim);
        shares.map(|vectors| Segment::new(&self.centroids, vectors)).collect()
    }

    fn query(&self, number: usize) -> &[f32] {
        self.queries.chunks(self.centroids.dim()).nth(number).unwrap()
    }
}

/// Requires the CPU's rows from the CPU's lists, and returns why the device did not do the work.
#[track_caller]
fn checked(parts: &[Part], query: &Query, answer: Answer) -> Option<Fallback> {
    let expected = search(parts, query).unwrap();
    let context = (query.k, query.nprobe, query.radius);
    assert_eq!((answer.found.hits, answer.found.lists_probed), (expected.hits, expected.lists_probed), "{context:?}");
    answer.fallback
}

#[track_caller]
fn compare(gpu: &Gpu, parts: &[Part], query: &Query) -> Option<Fallback> {
    checked(parts, query, gpu.search(parts, query).unwrap())
}

#[track_caller]
fn compare_batch(gpu: &Gpu, requests: &[Request]) -> Vec<Option<Fallback>> {
    let answers = gpu.search_batch(requests);
    assert_eq!(answers.len(), requests.len());
    requests
        .iter()
        .zip(answers)
        .map(|(request, answer)| checked(request.parts, &request.query, answer.unwrap()))
        .collect()
}
