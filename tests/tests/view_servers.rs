//! Real applications are learned in one boot, and serve side by side in their views in later ones.

use guest::Series;
use product_tests::{Servers, assert_all_ok, stock_kernel};

/// The least share of the core kernel that the web server's view must remove, in percent.
const REMOVED: [(&str, f64); 3] = [("block", 94.0), ("symbol", 89.0), ("syscall", 82.0)];

/// Side by side, and with the same kinds of output, as they will serve.
const LEARN: &str = r#"
    for _ in 1 2 3; do
        web 1000 elfsplit learn -o /views/web.$GRANULARITY --granularity $GRANULARITY -- >/tmp/web &
        redis 1000 elfsplit learn -o /views/redis -- >/tmp/redis &
        loop 20 elfsplit learn -o /views/loop --granularity block -- >/tmp/loop &
        wait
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

/// Each granularity is learned in a boot without PTI, and then serves in one with this setting.
fn learn_and_serve(series: Series, ptis: [&str; 3]) {
    let kernel = stock_kernel(series);
    let servers = Servers::new(&kernel);
    for ((granularity, least), pti) in REMOVED.into_iter().zip(ptis) {
        let settings = format!("PTI={pti} GRANULARITY={granularity}");
        servers.run(servers.guest().kernel_args("pti=off"), &format!("{settings}\n{LEARN}"));
        let removed = servers.removed_percent(&format!("web.{granularity}"));
        println!("Linux {series}: nginx by {granularity}: {removed:.2}% removed");
        assert!(removed >= least, "{granularity}: {removed}");

        let guest = servers.guest().cpus(2).kernel_args(&format!("pti={pti}"));
        assert_all_ok(&servers.run(guest, &format!("{settings}\n{SERVE}")), 4);
    }
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn servers_run_in_their_views_on_6_1() {
    learn_and_serve(Series::V6_1, ["off", "on", "off"]);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn servers_run_in_their_views_on_6_12() {
    learn_and_serve(Series::V6_12, ["on", "off", "on"]);
}
