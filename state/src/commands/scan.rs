//! KEYS and the SCAN family. A cursor is the hash to go on from, so a name that stays is returned once.

use super::{Access::*, table::command, *};
use crate::{
    glob,
    keyspace::{Dict, Name, Tree, Weigh},
    number,
};

/// A collection up to this size comes whole and in order, as Redis's small encodings do.
const WHOLE_MAX: usize = 128;

pub const COMMANDS: &[Command] = &[
    command("keys", 2, Read, keys),
    command("scan", -2, Read, scan),
    command("hscan", -3, Read, hscan),
    command("sscan", -3, Read, sscan),
    command("zscan", -3, Read, zscan),
];

struct Scan<'a> {
    cursor: u64,
    pattern: Option<&'a Blob>,
    count: usize,
    kind: Option<&'a Blob>,
    has_values: bool,
}

impl<'a> Scan<'a> {
    /// `own` is the option that only this command takes.
    fn parse(cursor: u64, a: &mut Args<'a>, own: &'static str) -> Checked<Self> {
        let mut scan = Self { cursor, pattern: None, count: 10, kind: None, has_values: true };
        while !a.is_empty() {
            match a.choice(&["MATCH", "COUNT", own]).ok_or(SYNTAX)? {
                "MATCH" => scan.pattern = Some(a.pattern()?),
                "COUNT" => scan.count = usize::try_from(a.int()?).ok().filter(|count| *count > 0).ok_or(SYNTAX)?,
                "TYPE" => scan.kind = Some(a.word()?),
                _ => scan.has_values = false,
            }
        }
        Ok(scan)
    }

    /// The next cursor, and the items before it. Names with one hash stay together.
    fn page<'t, V: Weigh>(
        &self,
        tree: &'t Tree<Name, V>,
    ) -> (u64, impl Iterator<Item = (&'t Blob, &'t V)> + use<'t, V>) {
        let start = tree.rank(|name| name.hash < self.cursor);
        let last = tree.at(start.saturating_add(self.count - 1));
        let end = last.map_or(tree.len(), |(last, _)| tree.rank(|name| name.hash <= last.hash));
        (tree.at(end).map_or(0, |(next, _)| next.hash), tree.range(start..end).map(|(name, it)| (&name.bytes, it)))
    }

    fn reply<'t>(&self, cursor: u64, items: impl Iterator<Item = (&'t Blob, Option<Reply>)>) -> Answer {
        let items = glob::filter(self.pattern.map_or(&b"*"[..], |pattern| pattern), items, |(name, _)| name)?;
        let items = items.into_iter().flat_map(|(name, value)| [Some(name.into()), value.filter(|_| self.has_values)]);
        Ok(Reply::Array(vec![cursor.to_string().into(), Reply::Array(items.flatten().collect())]))
    }

    fn dict(&self, dict: &Dict) -> Answer {
        if dict.len() <= WHOLE_MAX {
            return self.reply(0, dict.in_order().map(|(name, value)| (name, Some(value.into()))));
        }
        let (cursor, items) = self.page(&dict.fields);
        self.reply(cursor, items.map(|(name, (_, value))| (name, Some(value.into()))))
    }
}

fn cursor(a: &mut Args) -> Checked<u64> {
    str::from_utf8(a.word()?).ok().and_then(|cursor| cursor.parse().ok()).ok_or(refusal("ERR invalid cursor"))
}

fn nothing() -> Answer {
    Ok(Reply::Array(vec!["0".into(), Reply::Array(Vec::new())]))
}

fn keys(d: &mut Draft, a: &mut Args) -> Answer {
    let (pattern, keys) = (a.pattern()?, d.keyspace.database(d.db).keys.iter().map(|(name, _)| &name.bytes));
    let keys = keys.filter(|key| d.permit.reads(key));
    let keys: Vec<_> = glob::filter(pattern, keys, |key| key)?.into_iter().cloned().collect();
    Ok(Reply::array(keys.into_iter().filter(|key| d.get(key).is_some())))
}

fn scan(d: &mut Draft, a: &mut Args) -> Answer {
    let scan = Scan::parse(cursor(a)?, a, "TYPE")?;
    let (cursor, items) = scan.page(&d.keyspace.database(d.db).keys);
    let items = items.filter(|(key, _)| d.permit.reads(key));
    let items = items.filter(|(_, entry)| scan.kind.is_none_or(|kind| kind.is(entry.value.type_name())));
    let keys: Vec<_> = items.map(|(key, _)| key.clone()).collect();
    scan.reply(cursor, keys.iter().filter(|key| d.get(key).is_some()).map(|key| (key, None)))
}

fn hscan(d: &mut Draft, a: &mut Args) -> Answer {
    let (key, cursor) = (a.word()?, cursor(a)?);
    let Some(hash) = d.hash(key)? else { return nothing() };
    Scan::parse(cursor, a, "NOVALUES")?.dict(hash)
}

fn sscan(d: &mut Draft, a: &mut Args) -> Answer {
    let (key, cursor) = (a.word()?, cursor(a)?);
    let Some(set) = d.set(key)? else { return nothing() };
    Scan { has_values: false, ..Scan::parse(cursor, a, "MATCH")? }.dict(set)
}

fn zscan(d: &mut Draft, a: &mut Args) -> Answer {
    let (key, cursor) = (a.word()?, cursor(a)?);
    let Some(set) = d.sorted_set(key)? else { return nothing() };
    let (scan, text) = (Scan::parse(cursor, a, "NOSCORES")?, |score: f64| Some(number::format(score).into()));
    if set.order.len() <= WHOLE_MAX {
        return scan.reply(0, set.order.iter().map(|((score, member), ())| (member, text(score.0))));
    }
    let (cursor, items) = scan.page(&set.scores);
    scan.reply(cursor, items.map(|(member, score)| (member, text(*score))))
}
