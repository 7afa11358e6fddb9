//! Capabilities to operations.

use btf::Type;

use super::expressions::Value;
use super::program::{Builder, Operand};
use super::statements::Action;
use crate::ops::{Capability, Op, Verb};
use crate::pointers::PointerType;
use crate::syntax::Expression;
use crate::types::{members, prototype_behind};
use crate::{Result, Source};

/// The most that one capability covers. `elfsplit.ko` holds computed sizes to the same.
const MAX_BYTES: u64 = 256 << 20;

impl<'t> Builder<'_, 't> {
    pub fn capability(
        &mut self,
        name: &str,
        given: &'t [Expression],
        action: Action,
        at: &Source,
    ) -> Result<()> {
        let range = match name {
            "write" => Some(Capability::Write),
            "object" => Some(Capability::Object),
            "memory" => Some(Capability::Memory),
            "percpu" => Some(Capability::PerCpu),
            _ => None,
        };
        let (capability, subject, detail) = match (name, range, given) {
            (_, Some(range), [start, size]) => {
                (range, self.value(start)?.operand, self.value(size)?.operand)
            }
            (_, Some(range), [start]) => {
                let start = self.value(start)?;
                (range, start.operand, self.size_behind(&start, range, action, at)?.into())
            }
            ("members", _, [first, last]) => {
                let (first, last) = (self.stored(first)?.at, self.stored(last)?.at);
                let size = last.operand.1 - first.operand.1 + i64::from(last.ty.size());
                if first.operand.0 != last.operand.0 || size <= 0 {
                    return Err(at.error("these must be members of one named pointer, in order"));
                }
                (Capability::Object, first.operand, size.into())
            }
            ("ref", _, [subject]) => {
                let subject = self.value(subject)?;
                let tag = self.pointee(&subject, at)?.known().map(Type::plain).map(Type::name);
                let tag = tag.filter(|tag| !tag.is_empty());
                let tag = tag.ok_or_else(|| at.error("cast this to a pointer to a named type"))?;
                let id = i64::from(crc32fast::hash(tag.as_bytes()));
                (Capability::Reference, subject.operand, id.into())
            }
            ("name", _, [subject]) => (Capability::Name, self.value(subject)?.operand, 0.into()),
            ("call", _, [function, ty @ ..]) if ty.len() < 2 => {
                return self.callable(function, ty.first(), action, at);
            }
            ("slot", _, [member, ty @ ..]) if ty.len() < 2 => {
                let member = self.stored(member)?.at;
                let id = i64::from(self.pointer_type(&member, ty.first(), at)?.id);
                (Capability::Slot, member.operand, id.into())
            }
            ("table", _, [table]) => return self.table(table, action, at),
            _ => {
                let count = given.len();
                return Err(at.error(format!("no capability or iterator {name} of {count} values")));
            }
        };
        self.perform(action, capability, subject, detail, at).map(drop)
    }

    /// An allocation knows its own size, once the module has it.
    fn size_behind(
        &self,
        start: &Value<'t>,
        capability: Capability,
        action: Action,
        at: &Source,
    ) -> Result<i64> {
        if capability == Capability::Memory && !action.grants() {
            return Ok(0);
        }
        match self.pointee(start, at)?.size() {
            0 => Err(at.error("this points to something without a size; give one")),
            size => Ok(size.into()),
        }
    }

    fn perform(
        &mut self,
        action: Action,
        capability: Capability,
        subject: Operand,
        detail: Operand,
        at: &Source,
    ) -> Result<Option<&mut Op>> {
        let verbs = "check, copy, transfer, lend, share, revoke or drop";
        let verb = match action {
            Action::Missing => return Err(at.error(format!("a capability needs a verb: {verbs}"))),
            Action::Nothing => None,
            Action::Do(verb) => Some(verb),
        };
        let is_range = capability as u8 <= Capability::PerCpu as u8;
        let can_be_lent = matches!(
            capability,
            Capability::Write | Capability::Object | Capability::PerCpu | Capability::Reference
        );
        if subject.constant().is_some() {
            return Err(at.error("a capability cannot be for a constant address"));
        }
        if is_range && detail.constant().is_some_and(|size| size as u64 > MAX_BYTES) {
            return Err(at.error("a capability covers at most 256 MiB"));
        }
        if verb == Some(Verb::Lend) && !can_be_lent {
            return Err(at.error("only write, object, members, percpu and ref can be lent"));
        }
        if verb == Some(Verb::Drop)
            && !matches!(capability, Capability::Reference | Capability::Memory)
        {
            return Err(at.error("only ref and memory can be dropped"));
        }
        verb.map(|verb| self.act(Op::code_of(verb, capability), subject, detail, at)).transpose()
    }

    fn pointer_type(
        &mut self,
        value: &Value<'t>,
        named: Option<&Expression>,
        at: &Source,
    ) -> Result<PointerType<'t>> {
        let pointers = &self.compiler.pointers;
        let name = named.map(|named| named.path().unwrap_or_default().join("."));
        let found = match &name {
            Some(name) => pointers.named(name),
            None => pointers.of(value.member.as_deref(), value.ty.known()),
        };
        let name = name.as_deref().or(value.member.as_deref()).unwrap_or("this");
        let missing = || at.error(format!("{name} is no annotated type of pointer"));
        let found = found.ok_or_else(missing)?.clone();
        self.compiler.note("pointer", &found.name, found.declaration);
        Ok(found)
    }

    /// A check names the type. A grant names its contract, which calls through it then follow.
    fn callable(
        &mut self,
        function: &'t Expression,
        named: Option<&Expression>,
        action: Action,
        at: &Source,
    ) -> Result<()> {
        let function = self.value(function)?;
        let ty = self.pointer_type(&function, named, at)?;
        let id = i64::from(ty.id).into();
        let contract = action.grants().then(|| self.compiler.call_through(ty));
        let op = self.perform(action, Capability::Call, function.operand, id, at)?;
        if let Some((op, contract)) = op.zip(contract) {
            op.constant = contract;
        }
        Ok(())
    }

    /// Every function pointer of a structure. One without an annotation has the type 0.
    fn table(&mut self, table: &'t Expression, action: Action, at: &Source) -> Result<()> {
        let table = self.value(table)?;
        let holder = self.pointee(&table, at)?.known().map(Type::plain);
        let mut slots: Vec<_> = holder.into_iter().flat_map(members).collect();
        slots.retain(|member| prototype_behind(member.ty).is_some());
        if slots.is_empty() {
            return Err(at.error("this points to no structure with function pointers"));
        }
        for slot in slots {
            let name = format!("{}.{}", holder.map(Type::name).unwrap_or_default(), slot.name);
            let id = self.compiler.pointers.of(Some(&name), Some(slot.ty)).map_or(0, |ty| ty.id);
            let place = table.operand.plus(slot.offset.into());
            self.perform(action, Capability::Slot, place, i64::from(id).into(), at)?;
        }
        Ok(())
    }
}
