//! Section groups: sections that the linker keeps or discards together.

use object::elf::{SHF_GROUP, SectionFlags};

use super::{Object, Place, SectionId, SymbolId};

/// Names a section group of an [`Object`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId(pub(super) u32);

/// A group's own facts. Each member section names its group.
#[derive(Debug)]
pub(super) struct Group<'a> {
    pub name: &'a str,
    /// `GRP_COMDAT` or nothing.
    pub flags: u32,
    pub signature: SymbolId,
}

impl Object<'_> {
    /// The group with which a later link may discard a section. A module has had its last link.
    pub fn discardable_with(&self, section: SectionId) -> Option<GroupId> {
        self[section].group.filter(|_| !self.was_module)
    }

    /// Whether a later link may put another object's definition in the place of a symbol's.
    pub fn is_replaceable(&self, symbol: SymbolId) -> bool {
        let symbol = &self[symbol];
        let in_group = matches!(symbol.place, Place::Section(section) if self.discardable_with(section).is_some());
        symbol.binding == object::elf::STB_WEAK
            || in_group && symbol.binding != object::elf::STB_LOCAL
    }

    /// Makes a new section a member of a group, if one is given.
    pub fn join_group(&mut self, section: SectionId, group: Option<GroupId>) {
        if group.is_some() {
            let section = &mut self[section];
            (section.group, section.flags) = (group, SectionFlags(section.flags.0 | SHF_GROUP.0));
        }
    }
}
