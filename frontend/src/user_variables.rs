//! The values that a session keeps under `@name`s.

use std::{collections::BTreeMap, sync::Arc};

use datafusion::common::ScalarValue;
use hearth_types::{
    Error, Result,
    limits::{NAME_CHARS_MAX, PACKET_BYTES_MAX},
};

const USER_VARIABLES_MAX: usize = 1024;
/// For all of a session's user variables together.
const USER_BYTES_MAX: usize = PACKET_BYTES_MAX;

/// A copy is cheap.
#[derive(Clone, Default)]
pub(crate) struct UserVariables(Arc<BTreeMap<String, Arc<ScalarValue>>>);

impl UserVariables {
    pub fn get(&self, name: &str) -> ScalarValue {
        self.0.get(name).map_or(ScalarValue::Null, |value| ScalarValue::clone(value))
    }

    /// After an error the copy must be dropped.
    pub fn set(&mut self, name: &str, value: ScalarValue) -> Result<()> {
        let values = Arc::make_mut(&mut self.0);
        if value.is_null() {
            values.remove(name);
        } else {
            values.insert(name.to_owned(), Arc::new(value));
        }
        let bytes: usize = values.values().map(|value| value.size()).sum();
        if name.chars().count() > NAME_CHARS_MAX || values.len() > USER_VARIABLES_MAX || bytes > USER_BYTES_MAX {
            let limits = format!("{USER_VARIABLES_MAX} user variables of {} MiB in all", USER_BYTES_MAX >> 20);
            return Err(Error::invalid(format_args!(
                "A session has at most {limits}, with names of {NAME_CHARS_MAX} characters"
            )));
        }
        Ok(())
    }
}
