//! What an instruction writes, and whether it may run in an isolated module at all.

use elfmodel::code::{Insn, Program, Role, Target};
use elfmodel::elf::{Place, Section};
use elfmodel::tables::orc::Base;
use iced_x86::{
    Code, EncodingKind, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

/// The bits above the size in the word that `__elfsplit_write_any` gets.
pub(super) mod how {
    pub const PER_CPU: u32 = 1 << 16;
    /// It has an exception entry, and so may be meant for user space.
    pub const MAY_FAULT: u32 = 1 << 17;
    pub const REPEATS: u32 = 1 << 18;
    /// It stores `%rax`.
    pub const FILLS: u32 = 1 << 19;
    /// A register counts bits from the address. Its number stands above.
    pub const BIT: u32 = 1 << 20;
    pub const BIT_REGISTER_SHIFT: u32 = 24;
}

/// How far below the stack pointer a store still counts as within the frame.
const BELOW_STACK: i64 = 128;

#[derive(Clone, Copy, Debug)]
pub(super) struct Store {
    pub base: Register,
    pub index: Register,
    pub scale: u32,
    pub displacement: i64,
    /// The size, and the bits of [`how`].
    pub how: u32,
}

/// Whether the module may write all of a section for as long as it is loaded.
pub fn is_own_data(section: &Section) -> bool {
    let name = &*section.name;
    let is_special = [".data..percpu", ".data..ro_after_init", ".data.rel.ro"];
    section.is_writable()
        && section.is_loaded()
        && [".data", ".bss", ".ref.data", ".exit.data"].iter().any(|start| name.starts_with(start))
        && !is_special.iter().any(|start| name.starts_with(start))
}

/// Whether it could switch off the checks, or leave the code that has them.
pub(super) fn is_privileged(decoded: &Instruction) -> bool {
    use Mnemonic::*;
    let loads_system_register = || {
        let register = decoded.op0_register();
        register.is_cr() || register.is_dr() || register.is_segment_register()
    };
    match decoded.mnemonic() {
        Mov | Pop => decoded.op0_kind() == OpKind::Register && loads_system_register(),
        Wrmsr | Wrmsrns | Wrmsrlist | Lgdt | Lidt | Lldt | Ltr | Lmsw | Lss | Lfs | Lgs
        | Swapgs | Wrgsbase | Wrfsbase | Iret | Iretd | Iretq | Retf | Sysret | Sysretq
        | Sysexit | Sysexitq | Syscall | Sysenter | Int | Vmlaunch | Vmresume | Vmrun | Vmload
        | Vmsave | Std | Int1 | Rsm | Getsec | Skinit | Vmfunc | Lkgs | Uiret | Erets | Eretu
        | Encls | Enclu | Enclv | Seamcall | Seamret | Pconfig => true,
        _ => decoded.is_call_far_indirect() || decoded.is_jmp_far_indirect(),
    }
}

/// The store of an instruction that is no push and no call, or why it cannot be checked.
pub(super) fn store_of(
    decoded: &Instruction,
    factory: &mut InstructionInfoFactory,
) -> Result<Option<Store>, &'static str> {
    use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
    let mut written = (factory.info(decoded).used_memory().iter())
        .filter(|it| matches!(it.access(), Write | CondWrite | ReadWrite | ReadCondWrite));
    let Some(memory) = written.next() else {
        let clears_line = decoded.mnemonic() == Mnemonic::Clzero;
        return if clears_line { Err("a store of an unusual kind") } else { Ok(None) };
    };
    let size = decoded.memory_size().size() as u32;
    if decoded.op0_kind() == OpKind::MemoryESRDI {
        let fills = matches!(
            decoded.code(),
            Code::Stosb_m8_AL | Code::Stosw_m16_AX | Code::Stosd_m32_EAX | Code::Stosq_m64_RAX
        );
        let repeats = decoded.has_rep_prefix() || decoded.has_repne_prefix();
        let how = size | if repeats { how::REPEATS | (u32::from(fills) * how::FILLS) } else { 0 };
        let (base, index) = (Register::RDI, Register::None);
        return Ok(Some(Store { base, index, scale: 1, displacement: 0, how }));
    }
    let (base, index) = (decoded.memory_base(), decoded.memory_index());
    let is_wide = |register: Register| register == Register::None || register.is_gpr64();
    let is_plain = decoded.op0_kind() == OpKind::Memory
        && written.next().is_none()
        && memory.access() != CondWrite
        && size > 0
        && (is_wide(base) || base == Register::RIP)
        && is_wide(index)
        && memory.address_size() == iced_x86::CodeSize::Code64
        && memory.segment() != Register::FS
        && decoded.op_mask() == Register::None
        && !is_unusual(decoded);
    if !is_plain {
        return Err("a store of an unusual kind");
    }
    let mut how = size | (u32::from(memory.segment() == Register::GS) * how::PER_CPU);
    if matches!(decoded.mnemonic(), Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc)
        && decoded.op1_kind() == OpKind::Register
    {
        let register = decoded.op1_register().full_register();
        // The check has changed these two by the time that its routine looks.
        if matches!(register, Register::R11 | Register::RSP) {
            return Err("a store of an unusual kind");
        }
        how |= how::BIT | (register.number() as u32) << how::BIT_REGISTER_SHIFT;
    }
    let (scale, displacement) = (decoded.memory_index_scale(), decoded.memory_displacement64());
    Ok(Some(Store { base, index, scale, displacement: displacement as i64, how }))
}

/// Stores that the format leaves out: compilers make none of them for the kernel.
fn is_unusual(decoded: &Instruction) -> bool {
    use Mnemonic::*;
    let is_whole_vector = matches!(
        decoded.mnemonic(),
        Vmovdqu8 | Vmovdqu16 | Vmovdqu32 | Vmovdqu64 | Vmovdqa32 | Vmovdqa64 | Vmovntdq
    );
    let is_absolute = matches!(
        decoded.code(),
        Code::Mov_moffs8_AL | Code::Mov_moffs16_AX | Code::Mov_moffs32_EAX | Code::Mov_moffs64_RAX
    );
    decoded.encoding() == EncodingKind::EVEX && !is_whole_vector
        || is_absolute
        || matches!(decoded.mnemonic(), Pop | Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq)
        || matches!(decoded.mnemonic(), Wrssd | Wrssq | Wrussd | Wrussq | Rstorssp | Clrssbsy)
}

impl Store {
    /// Whether it stays below the function's return address, or in the module's own variables.
    ///
    /// A store as wide as a pointer may hit a guarded one, so in variables it is never proven.
    pub fn is_proven(&self, program: &Program, insn: &Insn, is_rigid: bool) -> bool {
        let size = i64::from(self.how);
        if self.how >= how::PER_CPU || self.index != Register::None {
            return false;
        }
        let target = program.operands(insn).iter().find(|it| it.role == Role::Memory);
        match (self.base, target.map(|operand| operand.target)) {
            (Register::RSP, None) => {
                let frame = match program.orc.base(insn.unwind) {
                    Base::Stack(depth) if !is_rigid => i64::from(depth) - 8,
                    _ => 0,
                };
                self.displacement >= -BELOW_STACK && self.displacement + size <= frame.max(0)
            }
            (Register::RIP | Register::None, Some(Target::Symbol { symbol, addend })) => {
                let symbol = &program.object[symbol];
                let Place::Section(section) = symbol.place else { return false };
                let (section, start) = (&program.object[section], symbol.value as i64);
                let room = 0..=section.size() as i64 - size;
                // Linux 6.1 copies a replacement without adjusting its distances.
                !is_rigid
                    && size < 8
                    && is_own_data(section)
                    && room.contains(&start.wrapping_add(addend))
            }
            _ => false,
        }
    }
}
