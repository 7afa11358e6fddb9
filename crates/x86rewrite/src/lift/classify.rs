//! What passes need to know of an instruction, from its decoded form.

use elfmodel::code::{Flow, Traits};
use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

/// Its flow, its traits but for [`register_traits`], and the register that it branches through.
#[inline]
pub(super) fn classify(decoded: &Instruction) -> (Flow, Traits, Option<u8>) {
    let is_near = decoded.op0_kind() == OpKind::NearBranch64;
    let register =
        || (decoded.op0_kind() == OpKind::Register).then(|| decoded.op0_register().number() as u8);
    let plain = |flow| (flow, Traits::empty(), None);
    match decoded.flow_control() {
        FlowControl::Next => match decoded.mnemonic() {
            Mnemonic::Nop => plain(Flow::Nop),
            _ => (Flow::Next, traits_of(decoded), None),
        },
        FlowControl::Call if is_near => plain(Flow::Call),
        FlowControl::UnconditionalBranch => plain(Flow::Jump),
        FlowControl::ConditionalBranch | FlowControl::XbeginXabortXend if is_near => {
            (Flow::Jump, Traits::CONDITIONAL, None)
        }
        FlowControl::IndirectCall => (Flow::IndirectCall, Traits::empty(), register()),
        FlowControl::IndirectBranch => (Flow::IndirectJump, Traits::empty(), register()),
        FlowControl::Return => plain(Flow::Return),
        FlowControl::Exception => plain(Flow::Trap),
        FlowControl::Interrupt if decoded.mnemonic() == Mnemonic::Int3 => plain(Flow::Halt),
        // Hypercalls, guest entries and software interrupts come back to the next instruction.
        _ => plain(Flow::Next),
    }
}

/// The traits of an instruction that names a register.
#[inline]
pub(super) fn naming(register: Register) -> Traits {
    const TRAITS: [Traits; 256] = {
        let mut traits = [Traits::empty(); 256];
        let (mut size, r10) = (0, [Register::R10L, Register::R10W, Register::R10D, Register::R10]);
        let rsp = [Register::SPL, Register::SP, Register::ESP, Register::RSP];
        while size < r10.len() {
            traits[rsp[size] as usize] = Traits::NAMES_RSP;
            traits[r10[size] as usize] = Traits::NAMES_R10;
            traits[r10[size] as usize + 1] = Traits::NAMES_R11;
            size += 1;
        }
        traits
    };
    TRAITS[register as usize]
}

/// No instruction has a general register as its fourth operand.
#[inline]
pub(super) fn register_traits(decoded: &Instruction) -> Traits {
    let on_stack =
        if decoded.memory_base() == Register::RSP { Traits::ON_STACK } else { Traits::empty() };
    let registers = [
        decoded.op0_register(),
        decoded.op1_register(),
        decoded.op2_register(),
        decoded.memory_base(),
        decoded.memory_index(),
    ];
    registers.into_iter().fold(on_stack, |all, register| all | naming(register))
}

#[inline]
fn traits_of(decoded: &Instruction) -> Traits {
    let is_stack_pointer =
        |register| matches!(register, Register::RSP | Register::ESP | Register::SP | Register::SPL);
    match decoded.mnemonic() {
        Mnemonic::Push | Mnemonic::Pushfq => Traits::PUSHES,
        Mnemonic::Endbr64 => Traits::LANDING,
        Mnemonic::Leave | Mnemonic::Enter => Traits::SETS_STACK,
        Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Bt => Traits::empty(),
        Mnemonic::Xchg | Mnemonic::Xadd if is_stack_pointer(decoded.op1_register()) => {
            Traits::SETS_STACK
        }
        _ if is_stack_pointer(decoded.op0_register()) => Traits::SETS_STACK,
        _ => Traits::empty(),
    }
}
