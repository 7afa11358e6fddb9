//! Works through many files on several threads, with a progress bar.

use std::cmp::Reverse;
use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use rayon::prelude::*;

/// A file is worth one more thread for each so many bytes.
const BYTES_PER_THREAD: u64 = 1 << 20;

/// Does `work` on every item, and returns the results in the items' order.
///
/// `file` names the file whose size stands for an item's cost. The bar shows only on a terminal.
pub fn run<T: Sync, R: Send>(
    items: &[T],
    jobs: Option<NonZeroUsize>,
    file: impl Fn(&T) -> &Path,
    work: impl Fn(&T) -> R + Sync,
) -> Result<Vec<R>> {
    let sizes: Vec<u64> = items
        .iter()
        .map(|item| file(item).metadata().map_or(0, |metadata| metadata.len()))
        .collect();
    // Largest first, so that no thread starts a giant when the others are nearly done.
    let mut order: Vec<usize> = (0..items.len()).collect();
    order.sort_by_key(|&index| Reverse(sizes[index]));

    let style = ProgressStyle::with_template("{wide_bar} {percent}% {eta} left")?;
    let bar = ProgressBar::new(sizes.iter().sum()).with_style(style);
    let useful = sizes.iter().map(|size| 1 + (size / BYTES_PER_THREAD) as usize).sum::<usize>();
    let threads =
        jobs.map_or_else(std::thread::available_parallelism, Ok)?.get().min(useful.max(1));
    let one = |index: usize| {
        let result = work(&items[index]);
        bar.inc(sizes[index]);
        (index, result)
    };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build()?;
    let mut results: Vec<_> = pool.install(|| order.into_iter().par_bridge().map(one).collect());
    bar.finish_and_clear();
    results.sort_by_key(|&(index, _)| index);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}
