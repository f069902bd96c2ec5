//! What can be granted, and on what.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Privilege {
    Select,
    Insert,
    Update,
    Delete,
    Create,
    Alter,
    Drop,
    /// Of session state.
    Read,
    /// It includes reading, since commands such as INCR and LPOP answer with what they find.
    Write,
    File,
    /// It includes every other, since its holder could grant them.
    Admin,
}

/// Named, and not identified: a grant may be older than its table, and outlives it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Object {
    Server,
    Database(String),
    /// Or a view.
    Table(String, String),
    /// The keys and channels of session state that start with this.
    Keys(String),
}

impl Privilege {
    pub const ON_TABLES: [Self; 7] =
        [Self::Select, Self::Insert, Self::Update, Self::Delete, Self::Create, Self::Alter, Self::Drop];
    pub const ON_KEYS: [Self; 2] = [Self::Read, Self::Write];
    pub const ON_SERVER: [Self; 2] = [Self::File, Self::Admin];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::ON_TABLES.into_iter().chain(Self::ON_KEYS).chain(Self::ON_SERVER)
    }

    pub fn applies_to(self, object: &Object) -> bool {
        match object {
            Object::Server => !Self::ON_KEYS.contains(&self),
            Object::Database(_) | Object::Table(..) => Self::ON_TABLES.contains(&self),
            Object::Keys(_) => Self::ON_KEYS.contains(&self),
        }
    }
}

impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}
