//! Shares work among the threads of the rayon pool that it is called in. Results keep their order.
//!
//! Outside any pool it starts none, as the library leaves nothing behind.

use rayon::prelude::*;

/// Fewer pieces of code are not worth another thread.
pub(crate) const PIECES: usize = 64;
/// The same where there is much to do for each.
pub(crate) const FEW_PIECES: usize = 8;
/// The same for the entries of a table.
pub(crate) const ENTRIES: usize = 1024;

fn is_in_pool() -> bool {
    rayon::current_thread_index().is_some()
}

/// Does `work` on each item. A thread takes at least `grain` of them at a time.
pub(crate) fn map<C, T: Send, R: Send>(
    items: C,
    grain: usize,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R>
where
    C: IntoIterator<Item = T> + IntoParallelIterator<Item = T, Iter: IndexedParallelIterator>,
{
    match is_in_pool() {
        true => {
            items.into_par_iter().with_min_len(grain).with_max_len(2 * grain).map(&work).collect()
        }
        false => items.into_iter().map(work).collect(),
    }
}

/// Does both.
pub(crate) fn join<A: Send, B: Send>(
    first: impl FnOnce() -> A + Send,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    if is_in_pool() { rayon::join(first, second) } else { (first(), second()) }
}

/// Does `work` on each of `items`, which are about one piece of code each.
pub fn map_all<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    map(items, FEW_PIECES, work)
}

/// The same for work that takes a run of neighbours at once, and gives a result for each.
pub fn map_runs<T: Sync, R: Send>(items: &[T], work: impl Fn(&[T]) -> Vec<R> + Sync) -> Vec<R> {
    let mut all = Vec::with_capacity(items.len());
    for run in map(items.chunks(PIECES).collect::<Vec<_>>(), 1, work) {
        all.extend(run);
    }
    all
}

/// The same for work that changes an item, which it is given with its index.
pub(crate) fn change_all<T: Send, R: Send>(
    items: &mut [T],
    work: impl Fn(usize, &mut T) -> R + Sync,
) -> Vec<R> {
    map(items.iter_mut().enumerate().collect::<Vec<_>>(), FEW_PIECES, |(index, item)| {
        work(index, item)
    })
}
