//! Where x86-64 passes arguments, as offsets in `struct elfsplit_arguments` and the stack after it.

pub(super) const RESULT_OFFSET: u32 = 48;
const STACK_OFFSET: u32 = 56;
const INTEGER_REGISTERS: u32 = 6;
const VECTOR_REGISTERS: u32 = 8;

/// The places that a call has used so far.
pub(super) struct Places {
    integers: u32,
    vectors: u32,
    stack: u32,
}

impl Places {
    pub fn new(result_size: u32) -> Self {
        // A large result goes where a hidden first argument points.
        Self { integers: u32::from(result_size > 16), vectors: 0, stack: STACK_OFFSET }
    }

    /// The offset of the next argument, unless it is in a vector register, as in display drivers.
    pub fn next(&mut self, size: u32, is_floating: bool) -> Option<u32> {
        let words = size.div_ceil(8);
        if is_floating && self.vectors < VECTOR_REGISTERS {
            self.vectors += 1;
            return None;
        }
        if !is_floating && words <= 2 && self.integers + words <= INTEGER_REGISTERS {
            self.integers += words;
            return Some((self.integers - words) * 8);
        }
        let offset = self.stack;
        self.stack = offset.saturating_add(words.saturating_mul(8));
        Some(offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_class_of_argument_has_its_own_places() {
        let mut places = Places::new(24);
        assert_eq!([8, 16, 24, 4].map(|size| places.next(size, false)), [8, 16, 56, 32].map(Some));
        assert_eq!([8; 8].map(|size| places.next(size, true)), [None; 8]);
        assert_eq!(places.next(8, true), Some(80));
        // A pair that no longer fits leaves the last register to the argument after it.
        assert_eq!([16, 8, 8].map(|size| places.next(size, false)), [88, 40, 104].map(Some));
    }
}
