//! A network card and two sound cards do real work while they enforce the shipped annotations.

use std::fs;
use std::path::Path;

use guest::{Guest, Kernel, Series};
use product_tests::{
    OrFail, Payload, assert_no_violation, c_program, isolated_modules, scratch_folder,
    stock_kernel, succeeded, writer_sets_kernel,
};

const DRIVERS: [&str; 3] = ["e1000", "snd_intel8x0", "snd_ens1370"];
/// What `programs/tone.c` plays.
const HALF_WAVES: usize = 256;
const WAV_HEADER: usize = 44;

fn half_waves(recording: &Path) -> usize {
    let bytes = fs::read(recording).or_fail();
    let left = bytes[WAV_HEADER..].chunks_exact(4).map(|it| i16::from_le_bytes([it[0], it[1]]));
    let mut signs: Vec<_> = left.filter(|it| it.unsigned_abs() > 4000).map(i16::signum).collect();
    signs.dedup();
    signs.len()
}

fn drivers_work(kernel: &Kernel) {
    let (folder, payload) = (scratch_folder(), Payload::generate());
    let overlay = isolated_modules(kernel, &DRIVERS);
    let recordings = ["AC97", "ES1370"].map(|model| (model, folder.path().join(model)));
    let mut guest = DRIVERS.into_iter().fold(payload.attach(Guest::new(kernel)), Guest::provide);
    for (model, recording) in &recordings {
        guest = guest.sound_card(model, recording);
    }
    let guest = (guest.cpus(2).overlay(overlay.path()).nic_pair("e1000"))
        .program(c_program("tone", folder.path()))
        .program(c_program("card_settings", folder.path()));
    let script =
        [include_str!("../scripts/real_work.sh"), include_str!("../scripts/isolated_drivers.sh")];
    let outcome = succeeded(guest.run_script(&script.concat()));

    assert_no_violation(&outcome, &DRIVERS);
    let sums = format!("{0}\n{0}\n", payload.checksum);
    let settings =
        "e1000 counts rx_packets, has an address from 52:54, runs at 1000 and has a ring of 128";
    let tones = "played 12288 frames with the volume up\n".repeat(2);
    assert_eq!(outcome.stdout, format!("{sums}{settings}\n{sums}{tones}0\n"));
    for (model, recording) in &recordings {
        // The card stops with the last few still on their way.
        assert!(half_waves(recording) > HALF_WAVES * 3 / 4, "{model}: {}", half_waves(recording));
    }
}

#[test]
fn isolated_drivers_work_on_6_12() {
    drivers_work(&stock_kernel(Series::V6_12));
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn isolated_drivers_work_on_6_1() {
    drivers_work(&stock_kernel(Series::V6_1));
}

#[test]
#[ignore = "builds a kernel"]
fn isolated_drivers_work_with_writer_sets() {
    drivers_work(writer_sets_kernel());
}
