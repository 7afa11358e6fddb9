//! First drafts of annotations, from prototypes. They check every pointer and grant nothing.

use btf::{Field, Shape, Type};

use crate::types::prototype_behind;

pub(crate) fn function(name: &str, prototype: Option<Type>) -> String {
    let Some(Shape::Function(result, parameters)) = prototype.map(Type::shape) else {
        return format!("function {name} pre(require(0));  # no prototype in BTF");
    };
    let (mut names, mut checks, mut notes) = (Vec::new(), Vec::new(), Vec::new());
    for (index, Field { name, ty, .. }) in parameters.enumerate() {
        let name = if name.is_empty() { format!("argument{index}") } else { name.into() };
        match ty.shape() {
            _ if prototype_behind(ty).is_some() => {
                checks.push(format!("require(!{name})"));
                notes.push(format!("name the type of {name} in check(call())"));
            }
            Shape::Pointer(inner) if !inner.is_constant() => checks.push(match inner.shape() {
                Shape::Struct(_) | Shape::Union(_) => format!("check(ref({name}))"),
                Shape::Opaque => {
                    notes.push(format!("how much of {name} does it write?"));
                    format!("require(!{name})")
                }
                _ => format!("check(write({name}))"),
            }),
            _ => {}
        }
        names.push(name);
    }
    if matches!(result.shape(), Shape::Pointer(_)) {
        notes.push("what does the result allow?".into());
    }
    let pre = if checks.is_empty() { "".into() } else { format!(" pre({})", checks.join(", ")) };
    let notes = if notes.is_empty() { "".into() } else { format!("  # {}", notes.join("; ")) };
    format!("function {name}({}){pre};{notes}", names.join(", "))
}
