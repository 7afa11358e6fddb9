//! How each function that is called across the cut takes its arguments, and how it fails.

use btf::{Namespace, Places, Shape, Type};
use elfmodel::Result;
use elfmodel::code::{PieceId, Program, Target};
use x86rewrite::passes::carve::{Moved, Signature};

use super::holds;
use crate::kernel_types::ModuleTypes;

const EIO: i32 = 5;
/// In place of a result's size. Either register may hold a pointer, or a number over an old pointer.
const UNKNOWN_RESULT: u8 = 255;
/// The unsigned types in which 0 is a success: `VM_FAULT_SIGBUS`, `EPOLLERR` and `BLK_STS_IOERR`.
const ERRORS: [(&str, i32); 3] = [("vm_fault_t", 2), ("__poll_t", 8), ("blk_status_t", 10)];

/// How the kernel calls a moved function.
pub(super) struct Entry {
    pub signature: Signature,
    pub has_type: bool,
    pub result_size: u8,
    pub fails: i32,
    pub hold: u8,
}

pub(super) struct Prototypes<'p> {
    program: &'p Program<'p>,
    types: &'p ModuleTypes,
}

fn signature(prototype: Type) -> Option<Signature> {
    let Shape::Function(result, parameters) = prototype.shape() else { return None };
    let mut places = Places::new(result.size());
    for parameter in parameters {
        places.next(parameter.ty.size(), parameter.ty.is_floating());
    }
    let results = if result.size() > 16 { 1 } else { result.size().div_ceil(8) as u8 };
    let (registers, words) =
        (places.integer_registers() as u8, places.stack_words().min(255) as u8);
    let returns_number = result.size() < 8;
    Some(match prototype.is_variadic() {
        true => Signature { registers: 6, results, returns_number, ..Signature::UNKNOWN },
        false => Signature { registers, words, results, returns_number },
    })
}

fn result_of(prototype: Type) -> Option<Type> {
    match prototype.shape() {
        Shape::Function(result, _) => Some(result),
        _ => None,
    }
}

/// An error pointer only if the function's callers must expect one anyway, and else NULL.
fn failure_of(function: &Moved, result: Option<Type>) -> i32 {
    let Some(result) = result else {
        let is_pointer = function.results[0].iter().any(|(_, offset)| offset.is_some());
        return if is_pointer && !function.may_return_error { 0 } else { -EIO };
    };
    let named = result.layers().find_map(|it| ERRORS.iter().find(|error| error.0 == it.name()));
    match (named, result.shape()) {
        (Some(&(_, error)), _) => error,
        (_, Shape::Pointer(to)) if function.may_return_error || to.plain().name() == "dentry" => {
            -EIO
        }
        _ if result.is_signed() => -EIO,
        _ => 0,
    }
}

impl<'p> Prototypes<'p> {
    pub fn new(program: &'p Program, types: &'p ModuleTypes) -> Self {
        Self { program, types }
    }

    fn own(&self, name: &str) -> Option<Type<'p>> {
        let own = self.types.own.as_ref().filter(|own| !own.has_namesakes(name))?;
        own.find_own(Namespace::Function, name)
    }

    /// Without the tracer's call, a function may be assembly, or keep registers for its callers.
    fn of_function(&self, piece: PieceId) -> Option<Type<'p>> {
        let names = self.program[piece].names().filter(|_| self.program[piece].is_traced());
        { names }.find_map(|name| self.own(&self.program.object[name].name))
    }

    fn of_import(&self, name: &str) -> Option<Type<'p>> {
        let mut holders = self
            .types
            .others()
            .filter_map(|btf| Some((btf, btf.find_own(Namespace::Function, name)?)));
        let (btf, prototype) = holders.next()?;
        (holders.next().is_none() && !btf.has_namesakes(name)).then_some(prototype)
    }

    pub fn of_callee(&self, target: Target) -> Signature {
        let signature = match self.program.entered_function(target) {
            Some(piece) => self.of_function(piece).and_then(signature),
            // BTF says of an import in assembly that it takes and gives nothing.
            None => (super::name_at(self.program, target)
                .and_then(|name| signature(self.of_import(name)?)))
            .filter(|it| it.registers + it.results > 0),
        };
        signature.filter(|it| it.words <= Signature::UNKNOWN.words).unwrap_or(Signature::UNKNOWN)
    }

    pub fn of_moved(&self, function: &Moved) -> Result<Entry> {
        let prototype = self.of_function(function.piece);
        let words = if function.reads_stack { Signature::UNKNOWN.words } else { 0 };
        let signature =
            prototype.and_then(signature).unwrap_or(Signature { words, ..Signature::UNKNOWN });
        if function.is_entered && signature.words > Signature::UNKNOWN.words {
            let entry = self.program[function.piece].entry();
            return Err(self
                .program
                .error_at(entry, "cannot move: over 16 words of arguments on the stack"));
        }
        // The compiler's clone of a function has other parameters, and its result or none.
        let name = self.program.name(function.piece);
        let original = || self.own(name.split_once('.')?.0);
        let result = prototype.or_else(original).and_then(result_of);
        // BTF leaves out a module's function that has the name and the type of one in the kernel.
        let namesake = || result_of(self.types.own.as_ref()?.find(Namespace::Function, &name)?);
        let result_size = match result.or_else(namesake).map(Type::size) {
            Some(0) => 0,
            Some(size @ 1..=16) if prototype.is_some() => size as u8,
            _ => UNKNOWN_RESULT,
        };
        let fails = failure_of(function, result.or_else(|| namesake().filter(|it| it.size() > 0)));
        let hold = prototype.map_or(0, holds::of_entry);
        Ok(Entry { signature, has_type: prototype.is_some(), result_size, fails, hold })
    }
}
