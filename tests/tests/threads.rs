//! Threads share a large module, and change nothing in the result.

use std::fs;

use elfsplit::{SplitOptions, Stage};
use guest::Series;
use product_tests::{OrFail, Rewrite, mips_kernel, module_of, stock_module};
use rayon::ThreadPoolBuilder;

#[test]
fn any_number_of_threads_gives_the_same_bytes() {
    let (x86, mips) = (stock_module(Series::V6_12, "xfs"), module_of(&mips_kernel(), "ext4"));
    let pool = ThreadPoolBuilder::new().num_threads(5).build().or_fail();
    for (path, rewrites) in [
        (x86, &[Rewrite::Split, Rewrite::Pic, Rewrite::SplitAndRerandomize][..]),
        (mips, &[Rewrite::Split, Rewrite::Pic]),
    ] {
        let module = fs::read(&path).or_fail();
        for rewrite in rewrites {
            let shared = pool.install(|| rewrite.apply_to(&module)).or_fail();
            assert!(shared == rewrite.apply_to(&module).or_fail(), "{path:?}: {rewrite:?}");
        }
    }
}

#[test]
fn an_image_is_written_as_its_bytes_or_fails_with_the_writer() {
    let module = fs::read(stock_module(Series::V6_12, "xfs")).or_fail();
    let options = SplitOptions { seed: Some(1), ..Default::default() };
    let bytes = elfsplit::split(&module, &options).or_fail().bytes;
    let image = elfsplit::split_to_image(&module, &options, Stage::default()).or_fail().image;
    let mut room = vec![0xff; bytes.len()];
    ThreadPoolBuilder::new().build().or_fail().install(|| {
        for length in (0..bytes.len()).step_by(300_007).chain([bytes.len() - 1]) {
            assert!(image.write_to(&mut room[..length]).is_err(), "{length} bytes");
        }
        image.write_to(&mut room[..]).or_fail();
    });
    assert!(room == bytes);
}
