//! The checks in a function's own code.
//!
//! ```text
//! f:  call __fentry__                    f:  call __fentry__
//!                                            call __elfsplit_shadow_push
//!                                            lea 8(%rbx), %r11
//!                                            call __elfsplit_write_4
//!     mov %eax, 8(%rbx)                      mov %eax, 8(%rbx)
//!     call __x86_indirect_thunk_rax          mov %rax, %r11
//!                                            call __elfsplit_indirect
//!                                            call __elfsplit_shadow_pop
//!     jmp __x86_return_thunk                 jmp __x86_return_thunk
//! ```
//!
//! `%r11` and the flags are saved around a check wherever they may be in use.

use std::collections::BTreeMap;

use elfmodel::Result;
use elfmodel::code::{Flow, Insn, Operand, Patches, Program, Role};
use elfmodel::elf::SymbolId;
use iced_x86::Register;

use super::Counts;
use super::stores::Store;
use super::survey::{Site, Survey};
use crate::asm::{Asm, R11, RBP, RSP};
use crate::flags;
use crate::passes::{after_preamble, fptr, insert_at_entry};
use crate::runtime::{Import, Runtime};

pub(super) fn insert(
    program: &mut Program,
    survey: &Survey,
    runtime: &mut Runtime,
) -> Result<Counts> {
    let mut counts = Counts::default();
    let mut all_patches = BTreeMap::new();
    for (&function, family) in &survey.families {
        if survey.left_alone.contains_key(&function) {
            continue;
        }
        counts.proven_stores += family.proven_stores;
        if !family.needs_shadow {
            continue;
        }
        counts.shadowed += 1;
        let start = after_preamble(&program[function]);
        let keeps_flags =
            family.has_flags_in_fixup || flags::are_live_at_entry(program, function, start);
        let push = runtime.import(&mut program.object, Import::ShadowPush { keeps_flags })?;
        let mut asm = Asm::at(program, function, start);
        asm.call(push);
        let patches = all_patches.entry(function).or_insert_with(|| Patches::new(function));
        insert_at_entry(patches, start, asm.finish());

        let keeps_r11 = family.names_r11 || !flags::is_traced(program, function);
        for &(piece, index, site) in &family.sites {
            let insn = program[piece].body[index];
            let keeps_flags = family.has_flags_in_fixup || flags::are_live(program, piece, index);
            let patches = all_patches.entry(piece).or_insert_with(|| Patches::new(piece));
            let mut asm = Asm::at(program, piece, index);
            let mut import = |asm: &mut Asm, what| runtime.import(&mut asm.program.object, what);
            if !matches!(insn.flow, Flow::Next | Flow::IndirectCall) {
                let pop = import(&mut asm, Import::ShadowPop { keeps_flags })?;
                asm.call(pop);
            }
            match site {
                Site::Exit => patches.before(index, asm.finish()),
                Site::Store(store) => {
                    let size = u8::try_from(store.how).ok().filter(|it| [1, 2, 4, 8].contains(it));
                    let routine = import(&mut asm, Import::Write(size))?;
                    let how = size.is_none().then_some(store.how);
                    check_store(&mut asm, &insn, &store, (routine, how), (keeps_flags, keeps_r11));
                    patches.before(index, asm.finish());
                    counts.checked_stores += 1;
                }
                Site::Indirect => {
                    let routine = import(&mut asm, Import::Indirect)?;
                    branch_through(&mut asm, &insn, routine);
                    patches.instead(index, asm.finish());
                    counts.checked_calls += 1;
                }
            }
        }
    }
    Patches::apply_all(all_patches.into_values(), program);
    Ok(counts)
}

fn check_store(
    asm: &mut Asm,
    insn: &Insn,
    store: &Store,
    (routine, how): (SymbolId, Option<u32>),
    (keeps_flags, keeps_r11): (bool, bool),
) {
    if keeps_flags {
        asm.push_flags();
    }
    if keeps_r11 {
        asm.push(R11);
    }
    load_address(asm, insn, store, 8 * (i64::from(keeps_flags) + i64::from(keeps_r11)));
    if let Some(how) = how {
        // push $HOW
        asm.moving_stack(&[&[0x68][..], &how.to_le_bytes()].concat(), 8);
    }
    asm.call(routine);
    if how.is_some() {
        asm.drop_words(1);
    }
    if keeps_r11 {
        asm.pop(R11);
    }
    if keeps_flags {
        asm.pop_flags();
    }
}

/// `lea ADDRESS, %r11`, with `pushed` more bytes on the stack than the store will see.
fn load_address(asm: &mut Asm, insn: &Insn, store: &Store, pushed: i64) {
    let named = asm.program.operands(insn).iter().find(|it| it.role == Role::Memory).copied();
    let number = |register: Register| register.is_gpr64().then(|| register.number() as u8);
    let (base, index) = (number(store.base), number(store.index));
    let displacement = match named {
        Some(_) => 0,
        None if base == Some(RSP) => store.displacement + pushed,
        None => store.displacement,
    };
    let (mode, width) = match base {
        None => (0, 4),
        Some(_) if named.is_some() || i8::try_from(displacement).is_err() => (2, 4),
        Some(base) if displacement == 0 && base & 7 != RBP => (0, 0),
        Some(_) => (1, 1),
    };
    let rex = 0x4c | index.unwrap_or(0) >> 3 << 1 | base.unwrap_or(0) >> 3;
    let (modrm, low_base) = (mode << 6 | (R11 & 7) << 3, base.unwrap_or(RBP) & 7);
    let mut bytes = vec![rex, 0x8d];
    if store.base == Register::RIP || base.is_some() && index.is_none() && low_base != RSP {
        bytes.push(modrm | low_base);
    } else {
        let scale = if index.is_some() { store.scale.trailing_zeros() as u8 } else { 0 };
        bytes.extend([modrm | RSP, scale << 6 | (index.unwrap_or(RSP) & 7) << 3 | low_base]);
    }
    let field = bytes.len() as u8;
    bytes.extend(&displacement.to_le_bytes()[..width]);
    let operand = named.map(|named| Operand { role: Role::Address, field, ..named });
    asm.emit(Flow::Next, &bytes, operand.as_slice());
}

/// The routine branches in place of the instruction, since an import's contract may have to run.
fn branch_through(asm: &mut Asm, branch: &Insn, routine: SymbolId) {
    fptr::target_into_r11(asm, branch);
    if branch.flow == Flow::IndirectCall { asm.call(routine) } else { asm.far_jump(routine) }
}
