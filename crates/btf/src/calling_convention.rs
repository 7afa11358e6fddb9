//! Where x86-64 passes arguments.

const INTEGER_REGISTERS: u32 = 6;
const VECTOR_REGISTERS: u32 = 8;

/// Where an argument starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In this one of the six registers for integers.
    Register(u32),
    /// In a vector register, as in display drivers.
    Vector,
    /// At this word above the return address.
    Stack(u32),
}

/// The places that a call has used so far.
#[derive(Debug)]
pub struct Places {
    integers: u32,
    vectors: u32,
    stack: u32,
}

impl Places {
    /// For a function whose result has so many bytes.
    pub fn new(result_size: u32) -> Self {
        // A large result goes where a hidden first argument points.
        Self { integers: u32::from(result_size > 16), vectors: 0, stack: 0 }
    }

    /// The place of the next argument.
    pub fn next(&mut self, size: u32, is_floating: bool) -> Place {
        let words = size.div_ceil(8);
        if is_floating && self.vectors < VECTOR_REGISTERS {
            self.vectors += 1;
            return Place::Vector;
        }
        if !is_floating && words <= 2 && self.integers + words <= INTEGER_REGISTERS {
            self.integers += words;
            return Place::Register(self.integers - words);
        }
        let first = self.stack;
        self.stack = first.saturating_add(words);
        Place::Stack(first)
    }

    /// The registers for integers that the arguments so far take.
    pub fn integer_registers(&self) -> u32 {
        self.integers
    }

    /// The words of stack that the arguments so far take.
    pub fn stack_words(&self) -> u32 {
        self.stack
    }
}

#[cfg(test)]
mod tests {
    use super::Place::*;
    use super::*;

    #[test]
    fn each_class_of_argument_has_its_own_places() {
        let mut places = Places::new(24);
        let first = [8, 16, 24, 4].map(|size| places.next(size, false));
        assert_eq!(first, [Register(1), Register(2), Stack(0), Register(4)]);
        assert_eq!([8; 8].map(|size| places.next(size, true)), [Vector; 8]);
        assert_eq!(places.next(8, true), Stack(3));
        // A pair that no longer fits leaves the last register to the argument after it.
        let last = [16, 8, 8].map(|size| places.next(size, false));
        assert_eq!(last, [Stack(4), Register(5), Stack(6)]);
        assert_eq!(places.stack_words(), 7);
    }
}
