//! The code that a compiled stub must have for the programs of its contract.

use super::programs::{JUMP, Operation, ZERO};
use crate::elf::Place;

pub const FRAME_BYTES: u8 = 240;
/// `sub $240, %rsp` and `add $240, %rsp`.
pub const OPEN_FRAME: &[u8] = &[0x48, 0x81, 0xec, FRAME_BYTES, 0, 0, 0];
pub const CLOSE_FRAME: &[u8] = &[0x48, 0x81, 0xc4, FRAME_BYTES, 0, 0, 0];
pub const RETURN: &str = "__elfsplit_return";

const REQUIRE: u8 = 17;
const RESULT: u8 = 6;
const RAX: u8 = 0;
const RSI: u8 = 6;
const RDI: u8 = 7;
/// The registers that a stub may save, in order, and the words of the frame where they wait.
const SAVED: [(u8, u8); 9] =
    [(RDI, 0), (RSI, 1), (2, 2), (1, 3), (8, 4), (9, 5), (RAX, 27), (10, 28), (11, 29)];
/// The registers for the masks of four lines.
const MASKS: [u8; 4] = [RSI, 1, 8, 9];
const GRANT_RANGE: [u8; 2] = [72, 73];
const REVOKE_RANGE: [u8; 2] = [96, 97];

const STEP: &str = "__elfsplit_step";
const RESUME: &str = "__elfsplit_resume";
const GRANT_MEMBERS: &str = "__elfsplit_grant_members";
const REVOKE_MEMBERS: &str = "__elfsplit_revoke_members";
/// Routines with a result, by code and B.
const FUNCTIONS: [(u8, i64, &str); 5] = [
    (13, 1, "__elfsplit_load_1"),
    (13, 2, "__elfsplit_load_2"),
    (13, 4, "__elfsplit_load_4"),
    (13, 8, "__elfsplit_load_8"),
    (19, 0, "__elfsplit_page_address"),
];
const VERBS: [(&[u8], &str); 10] = [
    (&[64, 65], "__elfsplit_check_range"),
    (&GRANT_RANGE, "__elfsplit_grant_range"),
    (&REVOKE_RANGE, "__elfsplit_revoke_range"),
    (&[74], "__elfsplit_grant_memory"),
    (&[82], "__elfsplit_take_memory"),
    (&[90], "__elfsplit_give_memory"),
    (&[122], "__elfsplit_drop_memory"),
    (&[68], "__elfsplit_check_ref"),
    (&[76], "__elfsplit_grant_ref"),
    (&[92], "__elfsplit_give_ref"),
];

pub fn is_routine(name: &str) -> bool {
    let named = FUNCTIONS.iter().map(|it| it.2).chain(VERBS.iter().map(|it| it.1));
    named.chain([STEP, RESUME, GRANT_MEMBERS, REVOKE_MEMBERS, RETURN]).any(|it| it == name)
}

/// A part of a stub.
pub enum Part<'a> {
    Bytes(Vec<u8>),
    /// `mov $OPERATION, %rdx`
    Name(Place),
    Call(&'a str),
    /// A jump with this opcode to a label.
    Jump(&'static [u8], usize),
    /// The index of an operation in its program.
    Label(usize),
}

/// The moves of the first `count` of the saved registers: to the frame, or back.
pub fn moves(count: usize, to_frame: bool) -> Vec<u8> {
    SAVED[..count].iter().flat_map(|&(register, word)| access(register, word, to_frame)).collect()
}

/// How many registers this code begins by saving.
pub fn saved_by(code: &[u8]) -> usize {
    (0..=SAVED.len()).rfind(|&count| code.starts_with(&moves(count, true))).unwrap_or(0)
}

/// The move of the import's result: to the frame, or back.
pub fn result_move(to_frame: bool) -> Vec<u8> {
    access(RAX, RESULT, to_frame)
}

fn access(register: u8, word: u8, to_frame: bool) -> Vec<u8> {
    let head = [if register < 8 { 0x48 } else { 0x4c }, if to_frame { 0x89 } else { 0x8b }];
    let field = register % 8 * 8;
    match word {
        0 => [&head[..], &[field + 4, 0x24]].concat(),
        1..16 => [&head[..], &[field + 0x44, 0x24, word * 8]].concat(),
        _ => [&head[..], &[field + 0x84, 0x24, word * 8, 0, 0, 0]].concat(),
    }
}

fn addition(register: u8, constant: i32) -> Vec<u8> {
    let bytes = [&[0x48, 0x81, 0xc0 + register][..], &constant.to_le_bytes()].concat();
    if constant == 0 { Vec::new() } else { bytes }
}

fn number(register: u8, constant: i64) -> Vec<u8> {
    let (opcode, bytes, high) = (0xb8 + register % 8, constant.to_le_bytes(), register / 8);
    match (constant >> 32, high) {
        (0, 0) => [&[opcode][..], &bytes[..4]].concat(),
        (0, _) => [&[0x41, opcode][..], &bytes[..4]].concat(),
        _ => [&[0x48 + high, opcode][..], &bytes].concat(),
    }
}

fn operand(register: u8, word: u8, constant: i64) -> Vec<u8> {
    match word {
        ZERO => number(register, constant),
        _ => [access(register, word, false), addition(register, constant as i32)].concat(),
    }
}

fn arithmetic(code: u8) -> Option<Vec<u8>> {
    let comparison = |set| vec![0x48, 0x39, 0xf7, 0x40, 0x0f, set, 0xc7, 0x40, 0x0f, 0xb6, 0xff];
    Some(match code {
        1 => vec![0x48, 0x01, 0xf7],
        2 => vec![0x48, 0x29, 0xf7],
        3 => vec![0x48, 0x0f, 0xaf, 0xfe],
        5 => vec![0x48, 0x21, 0xf7],
        6 => vec![0x48, 0x09, 0xf7],
        7 => vec![0x48, 0x31, 0xf7],
        8 => vec![0x89, 0xf1, 0x48, 0xd3, 0xe7],
        9 => vec![0x89, 0xf1, 0x48, 0xd3, 0xef],
        10 => comparison(0x9c),
        11 => comparison(0x92),
        12 => comparison(0x94),
        _ => return None,
    })
}

/// The bytes from its register that an operation grants or revokes, if they are among the first 256.
fn members(op: &Operation) -> Option<(&'static str, std::ops::Range<i64>)> {
    let routine = match op.code {
        code if GRANT_RANGE.contains(&code) => GRANT_MEMBERS,
        code if REVOKE_RANGE.contains(&code) => REVOKE_MEMBERS,
        _ => return None,
    };
    let (start, size) = (i64::from(op.offset), op.constant?);
    let fits =
        op.left != ZERO && op.right == ZERO && start >= 0 && (1..=256 - start).contains(&size);
    fits.then(|| (routine, start..start + size))
}

/// The code of one program. `rdi` is the register of the program that `%rdi` holds at its start.
pub fn parts(program: &[Operation], rdi: Option<u8>) -> Vec<Part<'static>> {
    let mut is_target = vec![false; program.len() + 1];
    let mut code = Code { parts: Vec::new(), rdi };
    let mut index = 0;
    while let Some(op) = program.get(index) {
        code.parts.push(Part::Label(index));
        if is_target[index] {
            code.rdi = None;
        }
        let mut next = index + 1;
        match (op.code, op.constant, members(op)) {
            (JUMP, Some(distance @ 1..), _) => {
                let target = index + distance as usize;
                is_target[target] = true;
                code.branch(op, &[0x0f, 0x84], target);
            }
            (JUMP, ..) => {
                code.call(op, RESUME);
                code.parts.push(Part::Jump(&[0xe9], program.len()));
            }
            (REQUIRE, ..) => {
                code.branch(op, &[0x0f, 0x85], next);
                code.call(op, STEP);
            }
            (.., Some((routine, _))) => {
                let is_like = |other: &Operation| {
                    other.left == op.left && members(other).is_some_and(|it| it.0 == routine)
                };
                while program.get(next).is_some_and(is_like) && !is_target[next] {
                    next += 1;
                }
                code.members(&program[index..next], routine);
            }
            _ => code.other(op),
        }
        index = next;
    }
    code.parts.push(Part::Label(program.len()));
    code.parts
}

struct Code {
    parts: Vec<Part<'static>>,
    rdi: Option<u8>,
}

impl Code {
    fn bytes(&mut self, bytes: Vec<u8>) {
        self.parts.push(Part::Bytes(bytes));
    }

    fn set_rdi(&mut self, word: u8, offset: i32) {
        let is_there = self.rdi == Some(word);
        self.bytes(if is_there {
            addition(RDI, offset)
        } else {
            operand(RDI, word, offset.into())
        });
        self.rdi = Some(word).filter(|_| offset == 0);
    }

    fn call(&mut self, op: &Operation, routine: &'static str) {
        self.parts.extend([Part::Name(op.place), Part::Call(routine)]);
        self.rdi = None;
    }

    fn branch(&mut self, op: &Operation, opcode: &'static [u8], target: usize) {
        if (op.code, op.left, op.offset) == (JUMP, ZERO, 0) {
            return self.parts.push(Part::Jump(&[0xe9], target));
        }
        self.set_rdi(op.left, op.offset);
        self.parts.extend([Part::Bytes(vec![0x48, 0x85, 0xff]), Part::Jump(opcode, target)]);
    }

    fn members(&mut self, ops: &[Operation], routine: &'static str) {
        let mut masks = [0; 4];
        for byte in ops.iter().filter_map(members).flat_map(|it| it.1) {
            masks[byte as usize / 64] |= 1 << (byte % 64);
        }
        self.set_rdi(ops[0].left, 0);
        for (register, mask) in MASKS.into_iter().zip::<[i64; 4]>(masks) {
            self.bytes(number(register, if routine == GRANT_MEMBERS { mask } else { !mask }));
        }
        self.call(&ops[0], routine);
    }

    fn other(&mut self, op: &Operation) {
        let is_near = |&b: &i64| op.right == ZERO || i32::try_from(b).is_ok();
        let Some(b) = op.constant.filter(is_near) else { return self.call(op, STEP) };
        let second = operand(RSI, op.right, b);
        let with_constant = |code, constant| (op.code, op.right, b) == (code, ZERO, constant);
        let computed = arithmetic(op.code).map(|code| [&second[..], &code].concat());
        let function = FUNCTIONS.iter().find(|it| with_constant(it.0, it.1));
        let signed = with_constant(14, 32).then(|| vec![0x48, 0x63, 0xff]);
        let unsigned = with_constant(5, 0xffff_ffff).then(|| vec![0x89, 0xff]);
        if let Some(code) = signed.or(unsigned).or(computed) {
            self.set_rdi(op.left, op.offset);
            self.bytes([code, access(RDI, op.to, true)].concat());
            self.rdi = Some(op.to);
        } else if let Some(&(_, _, routine)) = function {
            self.set_rdi(op.left, op.offset);
            self.parts.extend([Part::Call(routine), Part::Bytes(access(RAX, op.to, true))]);
            self.rdi = None;
        } else if let Some(&(_, routine)) = VERBS.iter().find(|it| it.0.contains(&op.code)) {
            self.set_rdi(op.left, op.offset);
            self.bytes(second);
            self.call(op, routine);
        } else {
            self.call(op, STEP);
        }
    }
}
