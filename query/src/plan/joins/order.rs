//! Finds the cheapest order of some inner joins, by dynamic programming over the sets of their inputs.

use super::estimate::{CONDITION_SHARE, Domain};

/// What a row costs when it is hashed, or probes, beside 1 when it comes out.
const BUILD_COST: f64 = 2.0;
const PROBE_COST: f64 = 0.2;

/// A bit for each.
pub(super) type Inputs = usize;

pub(super) struct Graph {
    pub rows: Vec<f64>,
    /// Keys that are all equal, each with its input.
    pub classes: Vec<Vec<(usize, Domain)>>,
    pub conditions: Vec<Inputs>,
}

pub(super) struct Tree {
    pub inputs: Inputs,
    pub rows: f64,
    /// The smaller first.
    pub sides: Option<Box<[Tree; 2]>>,
}

impl Tree {
    pub fn has(&self, inputs: Inputs) -> bool {
        inputs & !self.inputs == 0
    }

    pub fn build_rows_max(&self) -> f64 {
        let most = |[left, right]: &[Tree; 2]| left.rows.max(left.build_rows_max()).max(right.build_rows_max());
        self.sides.as_deref().map_or(0.0, most)
    }
}

#[derive(Clone, Copy)]
struct Choice {
    rows: f64,
    cost: f64,
    /// 0 for a single input.
    left: Inputs,
}

impl Graph {
    /// `None` if the inputs cannot all be joined on keys.
    pub fn best(&self) -> Option<Tree> {
        let mut best: Vec<Option<Choice>> = vec![None; 1 << self.rows.len()];
        for (input, &rows) in self.rows.iter().enumerate() {
            best[1 << input] = Some(Choice { rows, cost: 0.0, left: 0 });
        }
        for set in 1..best.len() {
            let mut left = set;
            while left > 0 {
                if let (Some(built), Some(probing)) = (best[left], best[set ^ left])
                    && built.rows <= probing.rows
                    && let Some(share) = self.matching_share(left, set ^ left)
                {
                    let rows = (built.rows * probing.rows * share).max(1.0);
                    let cost = built.cost + probing.cost + BUILD_COST * built.rows + PROBE_COST * probing.rows + rows;
                    if best[set].is_none_or(|other| cost < other.cost) {
                        best[set] = Some(Choice { rows, cost, left });
                    }
                }
                left = (left - 1) & set;
            }
        }
        tree(&best, best.len() - 1)
    }

    /// Of all pairs of rows. `None` if the sides have no key in common.
    fn matching_share(&self, left: Inputs, right: Inputs) -> Option<f64> {
        let (mut combinations, mut most, mut with_every_key) = (1.0, 0.0_f64, Inputs::MAX);
        let mut last_class = None;
        for class in &self.classes {
            let within = |side: Inputs| class.iter().filter(move |(input, _)| side >> input & 1 == 1);
            let values = |side| within(side).map(|(_, domain)| domain.values).reduce(f64::min);
            if let Some((of_left, of_right)) = values(left).zip(values(right)) {
                (combinations, most) = (combinations * of_left.max(of_right), most.max(of_left.max(of_right)));
                with_every_key &= within(left | right).fold(0, |inputs, (input, _)| inputs | 1 << input);
                last_class = Some(class);
            }
        }
        // The parts of a key are not independent: there are no more combinations than rows that have them.
        let holders = last_class?.iter().filter(|(input, _)| with_every_key >> input & 1 == 1);
        let combinations = holders.map(|(_, domain)| domain.rows).fold(combinations, f64::min).max(most);
        let is_new = |&&inputs: &&Inputs| inputs & !(left | right) == 0 && inputs & left != 0 && inputs & right != 0;
        Some(CONDITION_SHARE.powi(self.conditions.iter().filter(is_new).count().min(2) as i32) / combinations.max(1.0))
    }
}

fn tree(best: &[Option<Choice>], inputs: Inputs) -> Option<Tree> {
    let Choice { rows, left, .. } = best[inputs]?;
    let sides = if left == 0 { None } else { Some(Box::new([tree(best, left)?, tree(best, inputs ^ left)?])) };
    Some(Tree { inputs, rows, sides })
}
