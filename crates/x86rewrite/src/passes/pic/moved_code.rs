//! Rewrites the pieces that move, so that they refer to nothing outside their part.

use elfmodel::Result;
use elfmodel::code::{Flow, Insn, Kind, Patches, PieceId, Program, Role, Target, Traits};
use elfmodel::elf::SymbolId;

use super::addresses::Conversion;
use super::linkage::{Linkage, load, relative};
use super::plan::Plan;
use super::tables::is_paravirtual;
use super::variables::MovedVariables;
use super::wrappers::Wrappers;
use super::{encryption, frames, is_replacement, split_input};
use crate::asm::{Asm, Jump, on_stack};
use crate::flags;
use crate::passes::{after_preamble, insert_at_entry};
use crate::runtime::{Import, Runtime};

/// Why an instruction cannot move, whatever its addresses are.
pub(super) fn obstacle(program: &Program, insn: &Insn) -> Option<&'static str> {
    match insn.flow {
        Flow::Return if program.branch_target(insn).is_some() => {
            insn.is(Traits::FIXED).then_some("a return that the kernel may replace")
        }
        Flow::Return => {
            (!matches!(program.bytes(insn), [0xc3] | [0xf3, 0xc3])).then_some("an unusual return")
        }
        Flow::IndirectCall if is_paravirtual(program, insn) => {
            let is_in_place = !is_replacement(program, program.piece_of(insn.label));
            (!is_in_place).then_some("a paravirtual call in a replacement")
        }
        _ => None,
    }
}

/// The indices of the instructions that may have to change, other than for an address.
pub(super) fn branches(program: &Program, id: PieceId) -> Vec<usize> {
    let piece = &program[id];
    let may_branch =
        |insn: &Insn| insn.has_operands() | !matches!(insn.flow, Flow::Next | Flow::Nop);
    let is_inner = |target| {
        matches!(target, Target::Code { label, via: SymbolId::NONE, .. }
            if program.piece_of(label) == id && label != piece.entry())
    };
    let mut found = Vec::new();
    piece.find_all(may_branch).for_each(|(index, insn)| {
        let may_change = match (insn.flow, piece.operands(insn)) {
            (Flow::Jump, [operand]) => !is_inner(operand.target),
            (Flow::Next, _) => split_input::is_probe(program, insn),
            _ => true,
        };
        found.extend(may_change.then_some(index));
    });
    found
}

pub(super) struct Mover<'m> {
    pub plan: &'m Plan,
    pub wrappers: &'m Wrappers,
    pub variables: &'m MovedVariables,
    /// The key for return addresses, if they are to be encrypted.
    pub key: Option<Target>,
    pub linkage: &'m mut Linkage,
    pub runtime: &'m mut Runtime,
}

/// How one function encrypts.
#[derive(Clone, Copy)]
struct Cipher {
    key: Target,
    is_compiled: bool,
}

impl Mover<'_> {
    /// Takes a piece with its [`branches`].
    pub fn convert(
        &mut self,
        program: &mut Program,
        piece: PieceId,
        branches: Vec<usize>,
    ) -> Result<Patches> {
        let (owner, mut patches) = (program.owner(piece), Patches::new(piece));
        // A replacement that lost its site.
        if !self.plan.moves(owner) || program[piece].kind == Kind::Fragment && owner == piece {
            return Ok(patches);
        }
        let key = self.key.filter(|_| self.plan.frames.obstacle_to_encryption(owner).is_none());
        let cipher = key.map(|key| Cipher { key, is_compiled: flags::is_traced(program, piece) });
        if let Some(Cipher { key, is_compiled }) = cipher.filter(|_| piece == owner) {
            let start = after_preamble(&program[piece]);
            let mut asm = Asm::at(program, piece, start);
            encryption::toggle(&mut asm, key, is_compiled, None);
            insert_at_entry(&mut patches, start, asm.finish());
        }
        for conversion in &self.plan.conversions[piece.index()] {
            self.convert_addresses(program, &mut patches, conversion);
        }
        let mut tail = Vec::new();
        for index in branches {
            let insn = program[piece].body[index];
            match insn.flow {
                Flow::Next if split_input::is_probe(program, &insn) => {
                    let check = self.runtime.import(&mut program.object, Import::StackCheck)?;
                    let check = self.linkage.plt(program, check.into());
                    patches
                        .instead(index, split_input::probe_by_call(program, piece, index, check));
                }
                Flow::IndirectCall if is_paravirtual(program, &insn) => {
                    self.convert_paravirtual(program, &mut patches, index)
                }
                Flow::Call
                | Flow::IndirectCall
                | Flow::Jump
                | Flow::IndirectJump
                | Flow::Return => {
                    let cipher = cipher.filter(|_| frames::is_exit(program, &insn));
                    self.convert_branch(program, &mut patches, &mut tail, index, cipher);
                }
                _ => {}
            }
        }
        if !tail.is_empty() {
            let mut asm = Asm::at(program, piece, 0);
            asm.fence_off_end();
            patches.append(asm.finish());
            patches.append(tail);
        }
        Ok(patches)
    }

    fn entry(&mut self, program: &mut Program, address: Target) -> Target {
        let address = self.wrappers.outside(program, address);
        self.linkage.entry(program, address)
    }

    fn convert_addresses(
        &mut self,
        program: &mut Program,
        patches: &mut Patches,
        conversion: &Conversion,
    ) {
        let (piece, index) = (patches.piece, conversion.index);
        let mut insn = program[piece].body[index];
        if let [operand] = program.operands(&insn)
            && let Some(moved) = self.variables.new_place(program, operand.target)
        {
            program.operands_mut(&insn)[0].target = moved;
            return;
        }
        let bytes = conversion.bytes();
        match conversion.entry {
            Some(address) => {
                let entry = self.entry(program, address);
                program.recode(
                    &mut insn,
                    bytes,
                    &relative(Role::Memory, bytes.len() as u8 - 4, entry),
                );
            }
            None => {
                program.recode(&mut insn, bytes, &[]);
                let loads = conversion.loads.map(|load| {
                    load.map(|(register, address)| (register, self.entry(program, address)))
                });
                let mut asm = Asm::at(program, piece, index);
                conversion.saved.into_iter().flatten().for_each(|register| asm.push(register));
                for (register, entry) in loads.into_iter().flatten() {
                    load(&mut asm, register, entry);
                }
                if let (Some(base), Some((pointer, _))) = (conversion.added, loads[0]) {
                    add_register(&mut asm, pointer, base);
                }
                insn.unwind = asm.unwind();
                patches.before(index, asm.finish());

                let mut asm = Asm::new(program, piece, insn.unwind);
                for register in conversion.saved.into_iter().flatten().rev() {
                    match conversion.is_push {
                        // xchg %REGISTER, (%rsp)
                        true => _ = asm.plain(&on_stack(&[0x48, 0x87], register, 0, &[])),
                        false => asm.pop(register),
                    }
                }
                patches.after(index, asm.finish());
            }
        }
        program[piece].body[index] = insn;
    }

    fn convert_paravirtual(&mut self, program: &mut Program, patches: &mut Patches, index: usize) {
        let mut insn = program[patches.piece].body[index];
        let pointer = program.operands(&insn)[0].target;
        let stub = self.linkage.paravirtual(program, pointer);
        program.recode(&mut insn, &[0xe8, 0, 0, 0, 0], &relative(Role::Branch, 1, stub));
        insn.flow = Flow::Call;
        program[patches.piece].body[index] = insn;
        // The site keeps its length, for the alternatives that stay.
        let mut asm = Asm::new(program, patches.piece, elfmodel::tables::orc::UnwindId::INHERITED);
        asm.plain(&[0x90]);
        patches.after(index, asm.finish());
    }

    /// `cipher` is there if the branch is an exit that must decrypt first.
    fn convert_branch(
        &mut self,
        program: &mut Program,
        patches: &mut Patches,
        tail: &mut Vec<Insn>,
        index: usize,
        cipher: Option<Cipher>,
    ) {
        let (piece, mut insn) = (patches.piece, program[patches.piece].body[index]);
        let target = program.branch_target(&insn).filter(|_| insn.flow != Flow::Return);
        let target = target.map(|target| match (insn.register(), target) {
            (Some(register), _) => self.linkage.thunk(program, register),
            (_, Target::Code { label, delta, .. }) if self.plan.moves(program.piece_of(label)) => {
                Target::Code { label, delta, via: SymbolId::NONE }
            }
            _ => self.linkage.plt(program, target),
        });
        let decrypt = |asm: &mut Asm| {
            cipher.inspect(|cipher| {
                encryption::toggle(asm, cipher.key, cipher.is_compiled, insn.register())
            });
        };

        let is_return = insn.flow == Flow::Return;
        if insn.is(Traits::CONDITIONAL) && (is_return || cipher.is_some()) {
            let mut asm = Asm::at(program, piece, index);
            let stub = asm.here();
            decrypt(&mut asm);
            match target {
                Some(target) => asm.jump(Jump::Always, target),
                None => _ = asm.emit(Flow::Return, &[0xc3], &[]),
            }
            asm.halt();
            tail.extend(asm.finish());
            return program.retarget(&insn, stub.into());
        }
        if cipher.is_some() {
            let mut asm = Asm::at(program, piece, index);
            decrypt(&mut asm);
            patches.before(index, asm.finish());
        }
        if let Some(target) = target {
            program.retarget(&insn, target);
        } else if is_return && program.branch_target(&insn).is_some() {
            program.recode(&mut insn, &[0xc3, 0xcc], &[]);
            program[piece].body[index] = insn;
        }
    }
}

/// `lea (%POINTER,%BASE), %POINTER`. The pointer is never `%rbp`, and the base never `%rsp`.
fn add_register(asm: &mut Asm, pointer: u8, base: u8) {
    let rex = 0x48 | (pointer >> 3) << 2 | (base >> 3) << 1 | pointer >> 3;
    // With an 8-bit displacement of 0, which `%r13` cannot do without.
    asm.plain(&[rex, 0x8d, 0x44 | (pointer & 7) << 3, (base & 7) << 3 | pointer & 7, 0]);
}
