//! The programs in a descriptor keep to their registers and to their own operations.

use super::STATE;
use super::descriptor::{Descriptor, Fault, Fields, require};
use crate::elf::{Elf, Place, Target};
use crate::x86;

const OPERATION_BYTES: i64 = 24;
const REGISTERS: u8 = 24;
/// The register that holds zero. Only those above it are written.
pub(super) const ZERO: u8 = 7;
pub(super) const JUMP: u8 = 16;

/// An operation of a program.
pub struct Operation {
    pub place: Place,
    pub code: u8,
    pub to: u8,
    pub left: u8,
    pub right: u8,
    pub offset: i32,
    /// Nothing for an address.
    pub constant: Option<i64>,
}

impl Operation {
    /// The program at this place of a sound descriptor.
    pub fn program(elf: &Elf, start: Place) -> Vec<Self> {
        let records = elf.bytes_from(start).chunks_exact(OPERATION_BYTES as usize);
        let places = (0..).map(|index| start.plus(index * OPERATION_BYTES));
        let read = |(record, place): (&[u8], Place)| Self {
            place,
            code: record[0],
            to: record[1],
            left: record[2],
            right: record[3],
            offset: x86::signed(&record[4..8]) as i32,
            constant: elf.pointer_at(place.plus(8)).is_none().then(|| x86::signed(&record[8..16])),
        };
        records.zip(places).map(read).take_while(|op| op.code != 0).collect()
    }

    /// How many of the six arguments in registers it may read, counted from the first.
    pub fn arguments(&self) -> usize {
        let named = [self.left, self.right].into_iter().filter(|&it| it < 6).max();
        if matches!(self.code, 21 | 23) { 6 } else { named.map_or(0, |last| usize::from(last) + 1) }
    }
}

/// Checks the programs, which must follow each other from `first` on. Gives their end.
pub(super) fn check(
    fields: &mut Fields,
    descriptor: &Descriptor,
    load: Option<i64>,
    first: i64,
) -> Result<i64, Fault> {
    let of_contracts = descriptor.contracts.iter().flat_map(|contract| {
        let own = contract.place.offset;
        [(own, 32, contract.before), (own, 36, contract.after)]
    });
    let mut next = first;
    for (owner, field, start) in [(0, 24, load)].into_iter().chain(of_contracts) {
        let Some(start) = start else { continue };
        require(start == next, owner + field, "a program is not where it must be")?;
        let mut count = 0;
        while fields.bytes(start + count * OPERATION_BYTES)? != [0; OPERATION_BYTES as usize] {
            count += 1;
        }
        for index in 0..count {
            let at = start + index * OPERATION_BYTES;
            check_operation(fields, descriptor, at, (index, count), Some(start) == load)?;
            let back = if descriptor.may_compile && owner > 0 { at - owner } else { 0 };
            require(fields.word(at + 20)? == back, at + 20, "a number is out of range")?;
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
