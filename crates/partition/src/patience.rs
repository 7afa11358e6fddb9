//! A word to the user when work takes long.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

/// Does `work`, and calls `notify` meanwhile if that takes longer than `patience`.
pub fn notify_after<T>(
    patience: Duration,
    notify: impl FnOnce() + Send,
    work: impl FnOnce() -> T,
) -> T {
    thread::scope(|scope| {
        // Dropping the sender ends the wait.
        let (_working, done) = mpsc::channel::<()>();
        scope.spawn(move || {
            if done.recv_timeout(patience) == Err(RecvTimeoutError::Timeout) {
                notify();
            }
        });
        work()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    #[test]
    fn only_slow_work_gets_a_notice_and_gets_it_while_it_runs() {
        let (notices, seen) = mpsc::channel();
        let notify = || notices.send(()).unwrap();
        assert!(notify_after(Duration::ZERO, notify, || seen.recv_timeout(LONG)).is_ok());
        notify_after(LONG, notify, || ());
        assert!(seen.try_recv().is_err());
    }
}
