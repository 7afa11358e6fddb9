//! Follows direct calls and jumps through the running kernel's code.

use std::collections::HashSet;

use iced_x86::{Decoder, DecoderOptions, Instruction, OpKind};

use crate::patterns::SERVICES;
use crate::{Function, Result};

/// The padding before a function, through which calls enter it under call depth tracking.
const PADDING: u32 = 16;

/// The functions of a loaded text, and its address.
pub(crate) type Loaded<'a> = (&'a [Function], u64);

/// The text and the function, by their places in the lists.
pub(crate) type Node = (usize, usize);

/// The roots and all that they can reach, except through services, which views unmask anyway.
pub(crate) fn reach(
    texts: &[Loaded],
    roots: Vec<Node>,
    read: impl Fn(u64, usize) -> Result<Vec<u8>>,
) -> Result<HashSet<Node>> {
    let mut seen: HashSet<Node> = roots.iter().copied().collect();
    let (mut reached, mut waiting) = (seen.clone(), roots);
    let is_service = |(text, function): Node| SERVICES.has(texts[text].0[function].name());
    waiting.retain(|&node| !is_service(node));
    while let Some((text, function)) = waiting.pop() {
        let (functions, start) = texts[text];
        let range = functions[function].range();
        let address = start + u64::from(range.start);
        for target in targets(&read(address, range.len())?, address) {
            if let Some(node) = node_at(texts, target)
                && seen.insert(node)
                && !is_service(node)
            {
                reached.insert(node);
                waiting.push(node);
            }
        }
    }
    Ok(reached)
}

/// Where the branches in some code lead, outside it.
fn targets(code: &[u8], address: u64) -> Vec<u64> {
    let mut decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    let (mut instruction, mut targets) = (Instruction::default(), Vec::new());
    while decoder.can_decode() {
        decoder.decode_out(&mut instruction);
        let target = instruction.near_branch64();
        if instruction.op0_kind() == OpKind::NearBranch64
            && target.wrapping_sub(address) >= code.len() as u64
        {
            targets.push(target);
        }
    }
    targets
}

/// The function that an address is in, or in whose padding.
pub(crate) fn node_at(texts: &[Loaded], address: u64) -> Option<Node> {
    texts.iter().enumerate().find_map(|(text, (functions, start))| {
        let offset = u32::try_from(address.checked_sub(*start)?).ok()?;
        let index = functions.partition_point(|function| function.range().end <= offset);
        (functions.get(index)?.0 <= offset.saturating_add(PADDING)).then_some((text, index))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_and_tail_calls_are_followed_up_to_a_service() {
        let names = ["root", "called", "jumped_to", "kfree", "behind_kfree", "unused"];
        let functions: Vec<_> =
            (0..).zip(names).map(|(index, name)| Function(32 * index, 16, name.into())).collect();
        let mut code = vec![0x90; 32 * names.len()];
        // The call of "called" enters its padding.
        for (at, opcode, target) in [(0, 0xe8, 16), (32, 0xe9, 64), (64, 0xe8, 96), (96, 0xe8, 128)]
        {
            code[at] = opcode;
            code[at + 1..at + 5].copy_from_slice(&(target - at as i32 - 5).to_le_bytes());
        }
        let read = |address, size| Ok(code[(address - 0x1000) as usize..][..size].to_vec());
        let reached = reach(&[(&functions, 0x1000)], vec![(0, 0)], read).unwrap();
        assert_eq!(reached, HashSet::from([(0, 0), (0, 1), (0, 2)]));
    }
}
