//! `isolate` and its drafts of annotations.

use std::fs;

use product_tests::{OrFail, assert_has};
use serde_json::json;

use crate::desk_with_kernels;

#[test]
fn isolate_prints_drafts_that_it_then_accepts() {
    let desk = desk_with_kernels();
    let (drafts, stderr) = desk.run("isolate romfs.ko -o out.ko --kernel 6.12", 1);
    assert_has(&stderr, "of its imports have no annotation");
    assert!(!desk.path("out.ko").exists());
    fs::write(desk.path("my.ann"), drafts).or_fail();
    desk.run("isolate romfs.ko -o out.ko --kernel 6.12 --annotations my.ann --report r.json", 0);
    desk.run("isolate romfs.ko -o again.ko --kernel 6.12 --annotations my.ann", 0);
    assert!(desk.read("out.ko") == desk.read("again.ko"));
    assert_eq!(desk.json("r.json")["inputs"][0]["isolated"]["drafts"], json!([]));
    desk.run("verify out.ko --original romfs.ko", 0);

    desk.run("split romfs.ko -o split.ko", 0);
    for (words, cause) in [
        ("isolate split.ko --kernel 6.12", "split.ko: already split"),
        ("isolate out.ko --kernel 6.12", "out.ko: already isolated"),
        ("isolate romfs.ko --kernel 6.12 --annotations none.ann", "none.ann: No such file"),
        ("split out.ko", "out.ko: already isolated"),
        ("pic out.ko", "out.ko: already isolated"),
        ("instrument out.ko --kernel 6.12", "out.ko: already isolated"),
    ] {
        assert_has(&desk.run(&format!("{words} -o refused.ko"), 1).1, cause);
    }
}
