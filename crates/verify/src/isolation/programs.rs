//! The programs in a descriptor keep to their registers and to their own operations.

use super::STATE;
use super::descriptor::{Descriptor, Fault, Fields, require};
use crate::elf::Target;

const OPERATION_BYTES: i64 = 24;
const REGISTERS: u8 = 24;
/// The register that holds zero. Only those above it are written.
const ZERO: u8 = 7;
const JUMP: u8 = 16;

/// Checks the programs, which must follow each other from `first` on. Gives their end.
pub(super) fn check(
    fields: &mut Fields,
    descriptor: &Descriptor,
    load: Option<i64>,
    first: i64,
) -> Result<i64, Fault> {
    let of_contracts = descriptor.contracts.iter().flat_map(|contract| {
        [
            (contract.place.offset + 32, contract.before),
            (contract.place.offset + 36, contract.after),
        ]
    });
    let mut next = first;
    for (field, start) in [(24, load)].into_iter().chain(of_contracts) {
        let Some(start) = start else { continue };
        require(start == next, field, "a program is not where it must be")?;
        let mut count = 0;
        while fields.bytes(start + count * OPERATION_BYTES)? != [0; OPERATION_BYTES as usize] {
            count += 1;
        }
        for index in 0..count {
            let at = start + index * OPERATION_BYTES;
            check_operation(fields, descriptor, at, (index, count), Some(start) == load)?;
        }
        next = start + (count + 1) * OPERATION_BYTES;
    }
    Ok(next)
}

fn check_operation(
    fields: &mut Fields,
    descriptor: &Descriptor,
    at: i64,
    (index, count): (i64, i64),
    is_load: bool,
) -> Result<(), Fault> {
    let [code, to, left, right] = fields.bytes(at)?;
    let (writes, needs_call) = match code {
        1..=14 | 18..=20 | 22 => (true, false),
        15 | 21 | 23 => (true, true),
        16 | 17 | 64..=127 => (false, false),
        24..=26 => (false, true),
        _ => return Err((at, "an operation has an unknown code")),
    };
    require(!(is_load && needs_call), at, "the load program has an operation that needs a call")?;
    let in_range = to.max(left).max(right) < REGISTERS && (!writes || to > ZERO);
    require(in_range, at, "a register is out of range")?;
    require(fields.word(at + 20)? == 0, at + 20, "a number is out of range")?;
    fields.texts.extend(fields.distance(at, 16)?.map(|text| (at + 16, text)));

    let address = fields.address(at + 8);
    if code == JUMP {
        let target = index.checked_add(i64::from_le_bytes(fields.bytes(at + 8)?));
        let is_fixed = right == ZERO && address.is_none();
        let stays = is_fixed && target.is_some_and(|it| (0..=count).contains(&it));
        require(stays, at, "a jump leaves its program")?;
    }
    let may_name = match address {
        None | Some(Target::Import(..)) => true,
        Some(Target::Defined(place, _)) if place.section == descriptor.section => {
            descriptor.has_contract_at(place)
        }
        Some(Target::Defined(place, _)) => {
            let section = &fields.elf.sections[place.section];
            let is_inside = u64::try_from(place.offset).is_ok_and(|it| it <= section.size);
            is_inside && !section.is_code() && section.name != STATE
        }
        Some(Target::Absolute(_)) => false,
    };
    require(may_name, at + 8, "an operation names what is no variable, import or contract")
}
