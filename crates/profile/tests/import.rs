//! Traces become the right counts.

use profile::import::{Import, folded, ftrace};
use profile::{Call, Function, Profile, Side};

fn graph() -> Profile {
    let functions = ["lookup", "read", "irq", "idle"].map(|name| Function {
        name: name.into(),
        size: 1,
        ..Default::default()
    });
    Profile::new(
        "my-fs".into(),
        functions.into(),
        vec![Call { from: "lookup".into(), to: "idle".into(), count: 9, bytes: 9 }],
    )
}

fn counts(import: &Import) -> Vec<(&str, &str, u64)> {
    import.profile.calls.iter().map(|call| (&*call.from, &*call.to, call.count)).collect()
}

fn atomic(import: &Import) -> Vec<&str> {
    import
        .profile
        .functions
        .iter()
        .filter(|function| function.atomic)
        .map(|function| &*function.name)
        .collect()
}

const TRACE: &str = "# tracer: function
# entries-in-buffer/entries-written: 8/8   #P:2
       cat-212     [001] .....    31.204817: lookup <-__lookup_slow
 a [1] 2: b-213    (    213) [000] .N..1    31.204818: lookup <-__lookup_slow

       cat-212     [001] .....    31.204819: read+0x4/0x30 [my_fs] <-lookup.cold+0x10/0x80 [my_fs]
       cat-212     [001] .....    31.204820: kfree <-read
       cat-212     [001] d..2.    31.204821: read [other] <-vfs_read
       cat-212     [001] .....    31.204822: tracing_mark_write: lookup <-read
    <idle>-0       [000] d.h1.    31.204823: irq <-__handle_irq_event_percpu
";

#[test]
fn ftrace_gives_counts_and_context() {
    let expected = [
        ("lookup", "idle", 0),
        ("<kernel>", "lookup", 2),
        ("lookup", "read", 1),
        ("read", "<kernel>", 1),
        ("<kernel>", "irq", 1),
    ];
    for text in [
        TRACE.to_owned(),
        TRACE.replace('\n', "\r"),
        format!("\u{feff}{}", TRACE.replace('\n', "\r\n")),
    ] {
        let import = ftrace(&graph(), text.as_bytes()).unwrap();
        assert_eq!(
            (counts(&import), atomic(&import), import.gaps),
            (expected.into(), vec!["irq"], 0)
        );
    }
}

#[test]
fn an_interrupt_marks_both_ends_and_a_lock_only_pins_the_caller() {
    let import = |graph: &Profile, flags| {
        ftrace(graph, format!("t-1 [000] {flags} 1.5: read <-lookup").as_bytes()).unwrap()
    };
    for flags in ["..s..", "d.h1.", "..z.."] {
        let import = import(&graph(), flags);
        assert_eq!(
            (atomic(&import), import.profile.functions[0].pin),
            (vec!["lookup", "read"], None)
        );
    }
    for flags in ["d....", "b....", "...1.", "...a"] {
        let import = import(&graph(), flags);
        assert_eq!(
            (atomic(&import), import.profile.functions[0].pin),
            (vec!["read"], Some(Side::Kernel))
        );
        assert!(import.profile.pin_reasons["lookup"].contains("under a spinlock"));
    }
    let mut moved = graph();
    moved.functions[0].pin = Some(Side::User);
    let import = import(&moved, "...1.");
    assert_eq!(
        (atomic(&import), import.profile.functions[0].pin),
        (vec!["lookup", "read"], Some(Side::User))
    );
}

#[test]
fn the_accesses_of_an_earlier_recording_are_dropped() {
    let mut recorded = graph();
    recorded.accesses.insert("read".into(), 7);
    assert!(folded(&recorded, b"lookup;read 2\n").unwrap().profile.accesses.is_empty());
}

#[test]
fn lost_events_are_counted() {
    let lossy = TRACE.replace("8/8", "8/90") + "CPU:1 [LOST 12 EVENTS]\n";
    assert_eq!(ftrace(&graph(), lossy.as_bytes()).unwrap().gaps, 2);
}

#[test]
fn folded_stacks_count_every_call_on_them() {
    let import = folded(&graph(), b"my cat;vfs_read_[k];lookup_[k];read_[k];kfree_[k] 3\r\n\nlookup;read;read 2\nswapper;do_idle 50\n").unwrap();
    let expected = [
        ("lookup", "idle", 0),
        ("<kernel>", "lookup", 5),
        ("lookup", "read", 5),
        ("read", "<kernel>", 3),
        ("read", "read", 2),
    ];
    assert_eq!(counts(&import), expected);
}

#[test]
fn other_text_is_refused_with_its_line() {
    let message = |result: Result<Import, profile::Error>| result.unwrap_err().to_string();
    assert!(
        message(ftrace(&graph(), b"# graph\n 0)   0.5 us  |  lookup();"))
            .starts_with("line 2: not a line of")
    );
    assert!(
        message(ftrace(&graph(), b"t-1 [000] 1.5: read <-lookup"))
            .starts_with("line 1: no context flags")
    );
    assert!(message(folded(&graph(), b"lookup;read -1")).starts_with("line 1: expected frames"));
    assert!(message(folded(&graph(), b"a;b 1")).contains("no call of a function of \"my-fs\""));
}
