//! A command that found nothing asks again whenever one of its keys changes, until its time is up or its client leaves.

use std::{io, time::Duration};

use tokio::time::{Instant, timeout_at};

use super::{
    Gate, Socket,
    connection::{Connection, failure},
};
use crate::{Reply, reply::Wait, store::Step};

/// Stands for "for ever", and keeps the deadline within what a clock can hold.
const WAIT_MS_MAX: u64 = 30 * 365 * 24 * 3_600_000;

impl<S: Socket, G: Gate> Connection<S, G> {
    pub async fn block(&mut self, step: &Step, wait: &Wait) -> io::Result<Reply> {
        let wait_ms = if wait.timeout_ms == 0 { WAIT_MS_MAX } else { wait.timeout_ms.min(WAIT_MS_MAX) };
        let deadline = Instant::now() + Duration::from_millis(wait_ms);
        let steps = [wait.retry.as_deref().map_or_else(|| step.clone(), |words| Step::Command(words.into()))];
        // It asks once more after taking its place, or it could miss a change made in between.
        let store = self.store.clone();
        let place = store.machine.waiters.join(self.db, wait);
        self.wire.flush().await?;
        loop {
            self.renew_permit()?;
            let outcome = tokio::select! {
                biased;
                error = self.wire.input.hung_up() => return Err(error),
                outcome = self.store.run_again(self.db, &steps, &self.permit, wait.version) => outcome,
            };
            match outcome.map(|mut replies| replies.pop()) {
                Ok(Some(Reply::Wait(_)) | None) => {}
                Ok(Some(reply)) => return Ok(reply),
                Err(error) => return Ok(failure(&error).into()),
            }
            let woken = tokio::select! {
                biased;
                error = self.wire.input.hung_up() => return Err(error),
                woken = timeout_at(deadline, place.woken.notified()) => woken,
            };
            if woken.is_err() || Instant::now() >= deadline {
                return Ok(Reply::NullArray);
            }
        }
    }
}
