//! What views cost to learn, to run in, to run beside, and to keep.
//!
//! Prints the tables in docs/performance.md, which explains the method, and fails if a figure is
//! over its limit. A word on the command line chooses a kernel, or `crowd`.

use std::process::ExitCode;

use guest::Series;
use product_tests::{OrFail, Servers, is_chosen, metered, stock_kernel};

const WORKLOADS: [&str; 5] = ["nginx", "redis", "loop", "syscalls", "pipes"];
const GRANULARITIES: [&str; 3] = ["block", "symbol", "syscall"];
const CROWD: usize = 750;

const INSIDE_LIMIT: f64 = 1.0;
const OUTSIDE_LIMIT: f64 = 0.2;
const LEARNING_LIMIT: f64 = 3.0;
const MEMORY_LIMIT_KIB: f64 = 8e6 / 1024.0;

/// The first number of each line that a script prints, with a clock that counts instructions.
fn count(servers: &Servers, script: &str) -> Vec<f64> {
    let guest = metered(servers.guest());
    let guest =
        guest.kernel_args("norandmaps").file("/cost", include_str!("../scripts/view_cost.sh"));
    // Closed connections would linger, and make each round slower than the last.
    let script = format!("set -e; echo 0 >/proc/sys/net/ipv4/tcp_max_tw_buckets\n{script}");
    let lines = servers.run(guest, &script).stdout;
    lines.lines().filter_map(|line| line.split(' ').next()?.parse().ok()).collect()
}

fn for_each_workload(line: &str) -> String {
    format!("for name in {}; do {line}; done\n", WORKLOADS.join(" "))
}

/// Prints a row, and returns whether it is within the limit.
fn row(
    title: &str,
    figures: impl Iterator<Item = f64>,
    limit: f64,
    show: fn(f64) -> String,
) -> bool {
    let figures: Vec<_> = figures.collect();
    let cell = |&it: &f64| show(it) + if it > limit { ", missed" } else { "" };
    println!("| {title} | {} |", figures.iter().map(cell).collect::<Vec<_>>().join(" | "));
    !figures.is_empty() && figures.iter().all(|&figure| figure <= limit)
}

fn running(series: Series, servers: &Servers) -> bool {
    count(servers, &for_each_workload("elfsplit learn -o /views/$name -- sh /cost $name"));
    let stock = count(servers, &for_each_workload("sh /cost $name"));
    // An audit runs the same code, and a violation in it cannot cut a round short.
    let inside = for_each_workload("elfsplit run --audit --view /views/$name -- sh /cost $name");
    let beside = "elfsplit bind --view /views/nginx /usr/local/bin/calls\n";
    let beside = beside.to_owned() + &for_each_workload("sh /cost $name");

    println!("\n| Linux {series} | {} |", WORKLOADS.join(" | "));
    row("no view", stock.iter().copied(), f64::MAX, |it| format!("{:.2} M", it / 1e6));
    let within = [("in a view", inside, INSIDE_LIMIT), ("beside a view", beside, OUTSIDE_LIMIT)]
        .map(|(title, script, limit)| {
            let counts = count(servers, &script);
            let costs = counts.iter().zip(&stock).map(|(it, stock)| 100.0 * (it / stock - 1.0));
            row(title, costs, limit, |it| format!("{it:+.2}%")) && counts.len() == WORKLOADS.len()
        });
    within == [true; 2]
}

fn learning(series: Series, servers: &Servers) -> bool {
    let mut script =
        String::from("now() { cut -d' ' -f1 /proc/uptime; }\nnow; web 10000 env >/dev/null; now\n");
    for name in GRANULARITIES {
        script += &format!(
            "now; web 10000 elfsplit learn -o /views/web.{name} --granularity {name} -- >/dev/null; now
            elfsplit bind --audit --view /views/web.{name} /usr/local/bin/nginx; web 1000 env >/dev/null
            sed -n 's/.*name=web.{name} mode=audit.* memory_kib=\\([0-9]*\\) grown_bytes=\\([0-9]*\\).*/\\1\\n\\2/p' $SPLIT/status
            elfsplit bind --remove /usr/local/bin/nginx; sleep 5\n"
        );
    }
    let figures = count(servers, &script);
    let (alone, learned) = (figures[1] - figures[0], figures[2..].as_chunks::<4>().0);
    println!(
        "\n| nginx on Linux {series}, {alone:.2} G instructions | {} |",
        GRANULARITIES.join(" | ")
    );
    let removed = GRANULARITIES.map(|name| servers.removed_percent(&format!("web.{name}")));
    row("removed after one run", removed.into_iter(), 100.0, |it| format!("{it:.2}%"));
    row("unmasked on demand", learned.iter().map(|it| it[3]), f64::MAX, |it| format!("{it} bytes"));
    let times = learned.iter().map(|it| (it[1] - it[0]) / alone);
    row("learning", times, LEARNING_LIMIT, |it| format!("{it:.2} times"))
        & row("memory", learned.iter().map(|it| it[2]), MEMORY_LIMIT_KIB, |it| format!("{it} KiB"))
}

/// Each process has a view of its own, since each view has another name.
fn crowd(servers: &Servers) -> bool {
    let script = format!(
        r#"mkfifo /fifo; exec 5<>/fifo
        (sleep 8; printf . >&5) &
        elfsplit learn -o /v -- calls wait /fifo >/dev/null
        free_kib() {{ awk '/^MemFree/ {{ print $2 }}' /proc/meminfo; }}
        free_kib
        for number in $(seq {CROWD}); do
            ln -s /v /v$number
            elfsplit run --view /v$number -- calls wait /fifo >/dev/null &
            echo $! >>/pids
            until grep -qs pipe_read /proc/$!/wchan || ! kill -0 $!; do sleep 0.05; done
        done
        free_kib
        grep -c 'mode=enforce processes=1 ' $SPLIT/status
        head -c {CROWD} /dev/zero >&5
        for pid in $(cat /pids); do wait $pid && echo >>/served; done
        wc -l </served"#
    );
    let outcome = servers.run(servers.guest(), &script);
    let figures: Vec<usize> =
        outcome.stdout.lines().take(4).map(|it| it.parse().or_fail()).collect();
    let [before, after, views, served] = figures[..] else { panic!("{}", outcome.stdout) };
    println!(
        "\n{views} processes ran in as many views, and {served} finished; each took {} KiB with its view",
        (before - after) / CROWD
    );
    [views, served] == [CROWD; 2]
}

fn main() -> ExitCode {
    let mut is_within_limits = true;
    for series in Series::ALL.into_iter().filter(is_chosen) {
        let kernel = stock_kernel(series);
        let servers = Servers::new(&kernel);
        is_within_limits &= learning(series, &servers) & running(series, &servers);
    }
    if is_chosen(&"crowd") {
        is_within_limits &= crowd(&Servers::new(&stock_kernel(Series::V6_12)));
    }
    if is_within_limits { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
