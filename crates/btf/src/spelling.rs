//! Types as text, so that those of different modules can be compared.

use crate::{Shape, Type};

/// Real prototypes nest a few levels. Damaged BTF may have cycles.
const MAX_PARTS: u32 = 256;

impl Type<'_> {
    /// A text that is equal for types that C takes as one, whatever their typedefs and qualifiers.
    pub fn signature(self) -> String {
        let mut text = String::new();
        self.spell(&mut text, &mut { MAX_PARTS });
        text
    }

    fn spell(self, text: &mut String, budget: &mut u32) {
        let Some(left) = budget.checked_sub(1) else { return };
        *budget = left;
        match self.shape() {
            Shape::Pointer(inner) | Shape::Array(inner, _) => {
                inner.spell(text, budget);
                text.push('*');
            }
            Shape::Function(result, parameters) => {
                result.spell(text, budget);
                text.push('(');
                for parameter in parameters.take(MAX_PARTS as usize) {
                    parameter.ty.spell(text, budget);
                    text.push(',');
                }
                text.push(')');
            }
            _ => text.push_str(self.plain().name()),
        }
    }
}
