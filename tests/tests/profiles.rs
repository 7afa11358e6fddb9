//! Real modules are recorded under real work, and partitioned.

use guest::Series;
use product_tests::{MOUSE_EVENTS, Point, Recordings, frontier, solved_kernel};
use profile::{KERNEL, Profile, Side};

/// A module's profile and frontier.
struct Study {
    profile: Profile,
    points: Vec<Point>,
}

impl Study {
    /// Partitions a module, and checks what must hold of any.
    fn of(recordings: &Recordings, module: &str) -> Study {
        let path = recordings.path(module);
        let study = Study { profile: recordings.profile(module), points: frontier(&path) };
        assert!(study.points.len() >= 3, "{module}");
        study.points.iter().for_each(|point| study.check_point(point));
        for (point, next) in study.points.iter().zip(&study.points[1..]) {
            assert!(point.lambda < next.lambda && point.kernel_size < next.kernel_size, "{module}");
            assert!(point.cut_cost_ns > next.cut_cost_ns, "{module}");
            let between = point.lambda.midpoint(next.lambda);
            assert_eq!(solved_kernel(&path, between), point.kernel, "{module} at {between}");
        }
        study.check_extremes();
        study
    }

    /// Works a point's size and cost out again from the profile.
    fn check_point(&self, point: &Point) {
        let Profile { module, functions, calls, cost, .. } = &self.profile;
        let stays = |name: &str| name == KERNEL || point.kernel.contains(name);
        let kept = functions.iter().filter(|function| stays(&function.name));
        assert_eq!(kept.map(|function| u64::from(function.size)).sum::<u64>(), point.kernel_size);
        let cost = cost.unwrap_or_default();
        let cut = calls.iter().filter(|call| stays(&call.from) != stays(&call.to));
        let cut: f64 = cut
            .map(|call| call.count as f64 * cost.call_ns + call.bytes as f64 * cost.byte_ns)
            .sum();
        assert!((cut - point.cut_cost_ns).abs() <= cut * 1e-9, "{module}: {cut}");
    }

    /// The first point holds all that must stay. The last is free, and holds all that ran and no
    /// more than it must of what did not.
    fn check_extremes(&self) {
        let (first, last) = (&self.points[0], &self.points[self.points.len() - 1]);
        assert_eq!((first.lambda, last.cut_cost_ns), (0.0, 0.0));
        for function in &self.profile.functions {
            let name = &function.name;
            let is_fixed = first.kernel.contains(name);
            assert!(is_fixed || !(function.atomic || function.pin == Some(Side::Kernel)), "{name}");
            assert!(self.calls(name) > 0 || !function.atomic, "{name} is atomic, and never ran");
            assert_eq!(last.kernel.contains(name), is_fixed || self.calls(name) > 0, "{name}");
        }
    }

    fn is_atomic(&self, name: &str) -> bool {
        let function = self.profile.functions.iter().find(|function| function.name == name);
        function.unwrap_or_else(|| panic!("{} has no {name}", self.profile.module)).atomic
    }

    fn calls(&self, name: &str) -> u64 {
        self.profile.calls.iter().filter(|call| call.to == name).map(|call| call.count).sum()
    }

    #[track_caller]
    fn expect_calls(&self, expected: &[(&str, u64)]) {
        let found: Vec<_> = expected.iter().map(|&(name, _)| (name, self.calls(name))).collect();
        assert_eq!(found, expected);
    }

    /// These ran in an interrupt or under a lock, and so never leave the kernel.
    fn expect_atomic(&self, names: &[&str]) {
        for &name in names {
            assert!(self.is_atomic(name) && self.points[0].kernel.contains(name), "{name}");
        }
    }

    /// These ran, always where they may sleep.
    fn expect_sleepable(&self, names: &[&str]) {
        for &name in names {
            assert!(!self.is_atomic(name) && self.calls(name) > 0, "{name}");
        }
    }

    /// Both can move, and as λ rises the first is back in the kernel before the second.
    fn expect_hotter(&self, hot: &str, cold: &str) {
        let [hot_from, cold_from] = [hot, cold]
            .map(|name| self.points.iter().position(|point| point.kernel.contains(name)).unwrap());
        assert!(0 < hot_from && hot_from < cold_from, "{hot} {hot_from}, {cold} {cold_from}");
    }
}

fn romfs(recordings: &Recordings) {
    let study = Study::of(recordings, "romfs");
    let sizes = &recordings.payload.sizes;
    let pages = sizes.iter().map(|size| size.div_ceil(4096) as u64).sum();
    study.expect_calls(&[
        ("init_romfs_fs", 1),
        ("romfs_fill_super", 1),
        ("romfs_lookup", sizes.len() as u64),
        ("romfs_read_folio", pages),
        ("romfs_kill_sb", 1),
        ("exit_romfs_fs", 1),
    ]);
    study.expect_atomic(&["romfs_free_inode"]);
    study.expect_sleepable(&["romfs_read_folio", "romfs_lookup"]);
    study.expect_hotter("romfs_read_folio", "romfs_fill_super");
}

fn psmouse(recordings: &Recordings) {
    let study = Study::of(recordings, "psmouse");
    // QEMU's mouse sends 4 bytes for an event. 6.1 also takes its answer to a probe for a packet.
    let bytes = study.calls("psmouse_process_byte");
    assert!([4 * MOUSE_EVENTS, 4 * MOUSE_EVENTS + 3].contains(&bytes), "{bytes}");
    study.expect_calls(&[
        ("psmouse_connect", 1),
        ("psmouse_disconnect", 1),
        ("synaptics_process_byte", 0),
    ]);
    study.expect_atomic(&["psmouse_handle_byte", "psmouse_process_byte"]);
    study.expect_sleepable(&["psmouse_connect", "psmouse_extensions"]);
}

fn rtl8139(recordings: &Recordings) {
    let study = Study::of(recordings, "8139cp");
    study.expect_calls(&["cp_init_one", "cp_open", "cp_close", "cp_remove_one"].map(|f| (f, 2)));
    // The files cross once each way, in segments of at most 64 KiB.
    let bytes = recordings.payload.sizes.iter().sum::<usize>() as u64;
    assert!(study.calls("cp_start_xmit") >= 2 * (bytes >> 16));
    study.expect_atomic(&["cp_interrupt", "cp_rx_poll", "cp_start_xmit"]);
    study.expect_sleepable(&["cp_init_one", "cp_open"]);
}

fn ext4(recordings: &Recordings) {
    let study = Study::of(recordings, "ext4");
    let files = recordings.payload.sizes.len() as u64;
    study.expect_calls(&[
        ("ext4_fill_super", 2),
        ("ext4_mkdir", 2),
        ("ext4_create", 2 * files),
        ("ext4_unlink", 2 * files),
        ("ext4_rename2", 1),
        ("ext4_rmdir", 2),
    ]);
    study.expect_atomic(&["ext4_end_bio", "mpage_end_io"]);
    study.expect_sleepable(&["ext4_create", "ext4_writepages"]);
    study.expect_hotter("ext4_da_write_begin", "ext4_mkdir");
}

fn record_and_partition(series: Series) {
    let recordings = Recordings::make(series);
    for check in [romfs, psmouse, rtl8139, ext4] {
        check(&recordings);
    }
}

#[test]
fn real_modules_are_recorded_and_partitioned_on_6_1() {
    record_and_partition(Series::V6_1);
}

#[test]
fn real_modules_are_recorded_and_partitioned_on_6_12() {
    record_and_partition(Series::V6_12);
}
