//! Clearing leaves out just the words that are written before they can be read.

use guest::Series;
use verify::{Check, Violation};

use crate::sample::{Sample, assemble, seeded};

const DECREMENT: [u8; 4] = [0x48, 0x83, 0xec, 0x18];
const CLEAR_MIDDLE: [u8; 9] = [0x48, 0xc7, 0x44, 0x24, 0x08, 0, 0, 0, 0];

#[test]
fn each_word_that_may_be_read_is_cleared_and_is_missed_if_it_is_not() {
    let sample = Sample::split(Series::V6_1, assemble("unset_words"), &seeded());
    let copies: Vec<_> =
        sample.output.symbols.iter().filter(|it| it.name.ends_with("__hdn")).collect();
    let copies: Vec<_> = copies.into_iter().filter(|it| it.name != "other__hdn").collect();
    assert_eq!(copies.len(), 16);
    for copy in copies {
        let clearing = sample.output.find(copy.at, &DECREMENT).plus(4);
        let bytes = sample.output.bytes_from(clearing);
        let rest = bytes.strip_prefix(&CLEAR_MIDDLE);
        assert_eq!(rest.is_some(), copy.name.starts_with("needs_"), "{}", copy.name);
        assert!(!rest.unwrap_or(bytes).starts_with(&CLEAR_MIDDLE[..2]), "{}", copy.name);
        if rest.is_some() {
            let missing = Violation::MissingCheck(Check::Clearing);
            let finding = sample.expect(missing, |it| it.write(clearing.plus(4), &[16]));
            assert_eq!(finding.place.name, copy.name);
        }
    }
}
