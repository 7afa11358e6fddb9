//! Real applications are learned in one boot, and serve side by side in their views in later ones.

use guest::Series;
use product_tests::{Servers, assert_all_ok, stock_kernel};

/// The least share of the core kernel that the web server's view must remove, in percent.
const REMOVED: [(&str, f64); 3] = [("block", 94.0), ("symbol", 89.0), ("syscall", 82.0)];

/// Side by side, and with the same kinds of output, as they will serve.
const LEARN: &str = r#"
    for granularity in block block block block symbol symbol syscall syscall; do
        web 1000 elfsplit learn -o /views/web.$granularity --granularity $granularity -- >/tmp/web &
        if [ $granularity = block ]; then
            redis 1000 elfsplit learn -o /views/redis -- >/tmp/redis &
            loop 20 elfsplit learn -o /views/loop --granularity block -- >/tmp/loop &
        fi
        wait
        grep run /tmp/web >&2
    done"#;

const SERVE: &str = r#"
    is "PTI" "$PTI" "$(grep -qw pti /proc/cpuinfo && echo on || echo off)"
    web 10000 elfsplit run --view /views/web.$GRANULARITY -- >/tmp/web &
    redis 10000 elfsplit run --view /views/redis -- >/tmp/redis &
    loop 2000 elfsplit run --view /views/loop -- >/tmp/loop &
    for _ in $(seq 300); do
        running=$(grep -c 'mode=enforce processes=[1-9]' $SPLIT/status)
        [ "$running" = 3 ] && break
        sleep 0.1
    done
    wait
    is "side by side" 3 "$running"
    is "all is served" "web 10000 redis 10000 stream 2000" "$(cat /tmp/web /tmp/redis /tmp/loop | xargs)"
    is "no stop" "0 " "$(status 'view violations') $(dmesg | grep 'view violation')""#;

fn learn_and_serve(series: Series, boots: [(&str, &str); 3]) {
    let kernel = stock_kernel(series);
    let servers = Servers::new(&kernel);
    eprint!("{}", servers.run(servers.guest().kernel_args("pti=off"), LEARN).stderr);
    for (granularity, least) in REMOVED {
        let removed = servers.removed_percent(&format!("web.{granularity}"));
        println!("Linux {series}: nginx by {granularity}: {removed:.2}% removed");
        assert!(removed >= least, "{granularity}: {removed}");
    }
    for (pti, granularity) in boots {
        let guest = servers.guest().cpus(2).kernel_args(&format!("pti={pti}"));
        let script = format!("PTI={pti} GRANULARITY={granularity}\n{SERVE}");
        assert_all_ok(&servers.run(guest, &script), 4);
    }
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn servers_run_in_their_views_on_6_1() {
    learn_and_serve(Series::V6_1, [("off", "block"), ("on", "symbol"), ("on", "syscall")]);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn servers_run_in_their_views_on_6_12() {
    learn_and_serve(Series::V6_12, [("on", "block"), ("off", "symbol"), ("off", "syscall")]);
}
