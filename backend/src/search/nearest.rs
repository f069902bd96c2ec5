//! Keeps the hits that a goal asks for, out of any number offered.

use hearth_index::Hit;
use hearth_rpc::Goal;

pub(super) struct Nearest {
    pub goal: Goal,
    hits: Vec<Hit>,
    /// Nothing farther can be kept.
    bound: f64,
    trim_at: usize,
}

impl Nearest {
    pub fn new(goal: Goal) -> Self {
        let trim_at = goal.k.map_or(usize::MAX, |k| k.saturating_mul(2).max(64));
        Self { goal, hits: Vec::new(), bound: goal.radius.unwrap_or(f64::INFINITY), trim_at }
    }

    pub fn offer(&mut self, hit: Hit) {
        if hit.distance <= self.bound {
            self.hits.push(hit);
            if self.hits.len() >= self.trim_at {
                self.trim();
                // Ties can leave many hits, and trimming after each one would be quadratic.
                self.trim_at = self.trim_at.max(self.hits.len() * 2);
            }
        }
    }

    /// Takes hits that are in order and within the goal already.
    pub fn start_with(&mut self, hits: Vec<Hit>) {
        self.hits = hits;
        self.trim();
    }

    pub fn len(&self) -> usize {
        self.hits.len()
    }

    fn trim(&mut self) {
        self.hits
            .sort_unstable_by(|a, b| a.distance.total_cmp(&b.distance).then((a.part, a.row).cmp(&(b.part, b.row))));
        let Some(k) = self.goal.k.filter(|&k| k <= self.hits.len()) else { return };
        self.bound = k.checked_sub(1).map_or(f64::NEG_INFINITY, |last| self.hits[last].distance);
        let ties = self.hits[k..].iter().take_while(|hit| self.goal.keep_ties && hit.distance == self.bound).count();
        self.hits.truncate(k + ties);
    }

    /// Nearest first.
    pub fn finish(mut self) -> Vec<Hit> {
        self.trim();
        self.hits
    }
}
