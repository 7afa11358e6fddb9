//! Fills the small holes in a function that has run in part.
//!
//! Many short side paths turn on timing alone, such as the call of the scheduler after each lock.
//! One is kept if it soon returns to kept code, and calls nothing that is masked.

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};

/// The most instructions of one side path, with all its own branches.
const MAX_INSTRUCTIONS: usize = 24;

/// The side paths in the function at `address`. `may_run` answers for any address.
pub(crate) fn find(code: &[u8], address: u64, may_run: impl Fn(u64) -> bool) -> Vec<Range<u64>> {
    let body: Vec<_> = Decoder::with_ip(64, code, address, DecoderOptions::NONE).iter().collect();
    let branches = body.iter().filter(|it| it.flow_control() == FlowControl::ConditionalBranch);
    let exits =
        branches.filter(|it| may_run(it.ip())).flat_map(|it| [it.next_ip(), it.near_branch64()]);
    let paths = exits.filter_map(|start| side_path(&body, start, &may_run));
    paths.flatten().map(|index| body[index].ip()..body[index].next_ip()).collect()
}

fn side_path(
    body: &[Instruction],
    start: u64,
    may_run: impl Fn(u64) -> bool,
) -> Option<BTreeSet<usize>> {
    let (mut path, mut waiting) = (BTreeSet::new(), vec![start]);
    while let Some(address) = waiting.pop() {
        if may_run(address) {
            continue;
        }
        let index = body.binary_search_by_key(&address, Instruction::ip).ok()?;
        if !path.insert(index) {
            continue;
        }
        let (next, target) = (body[index].next_ip(), body[index].near_branch64());
        match body[index].flow_control() {
            _ if path.len() > MAX_INSTRUCTIONS => return None,
            FlowControl::Next => waiting.push(next),
            FlowControl::Call if may_run(target) => waiting.push(next),
            FlowControl::ConditionalBranch => waiting.extend([next, target]),
            FlowControl::UnconditionalBranch => waiting.push(target),
            FlowControl::Return => {}
            _ => return None,
        }
    }
    Some(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `je +N`, some code, and `ret`, of which the branch and the return have run.
    fn filled(side: &[u8]) -> u64 {
        let code = [&[0x74, side.len() as u8], side, &[0xc3]].concat();
        let may_run = |address| address < 2 || address == code.len() as u64 - 1 || address == 0x107;
        find(&code, 0, may_run).iter().map(|range| range.end - range.start).sum()
    }

    #[test]
    fn only_short_paths_that_call_nothing_masked_are_kept() {
        assert_eq!(filled(&[0xe8, 0, 1, 0, 0]), 5);
        assert_eq!(filled(&[0xe8, 0, 2, 0, 0]), 0);
        assert_eq!(filled(&[0xff, 0xd0]), 0);
        assert_eq!(filled(&[0x90; MAX_INSTRUCTIONS]), MAX_INSTRUCTIONS as u64);
        assert_eq!(filled(&[0x90; MAX_INSTRUCTIONS + 1]), 0);
    }
}
