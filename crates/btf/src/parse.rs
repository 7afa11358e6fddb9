//! Bytes to [`Btf`]. Every number of a type and every string's offset is checked here.

use std::sync::Arc;

use crate::{Btf, Error};

pub(crate) const MAGIC: [u8; 2] = [0x9f, 0xeb];

/// One type. A `u32` that is no size is the number of another type, and 0 is `void`.
#[derive(Debug)]
pub(crate) struct Record {
    pub name: u32,
    pub kind: Kind,
    pub quality: Quality,
}

/// What sets a type apart from others of its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Quality {
    None,
    Signed,
    Floating,
    Constant,
    Variadic,
}

#[derive(Debug)]
pub(crate) enum Kind {
    Number(u32),
    Enumeration(u32),
    Pointer(u32),
    Array {
        element: u32,
        length: u32,
    },
    /// A structure or a union.
    Composite {
        size: u32,
        is_union: bool,
        members: Vec<Member>,
    },
    /// A typedef, a qualifier or a tag.
    Alias(u32),
    Function(u32),
    Prototype {
        result: u32,
        parameters: Vec<Member>,
    },
    Variable(u32),
    /// A forward declaration, a data section or a declaration's tag.
    Other,
}

#[derive(Debug)]
pub(crate) struct Member {
    pub name: u32,
    pub id: u32,
    pub bit_offset: u32,
    /// 0 unless it is a bit field.
    pub bits: u8,
}

fn damaged(cause: impl Into<String>) -> Error {
    Error::Damaged(cause.into())
}

/// A cursor over 32-bit words.
struct Words<'a>(&'a [[u8; 4]]);

impl Words<'_> {
    fn take<const N: usize>(&mut self) -> Result<[u32; N], Error> {
        let (taken, rest) = self.0.split_first_chunk::<N>().ok_or_else(|| damaged("cut short"))?;
        self.0 = rest;
        Ok(taken.map(u32::from_le_bytes))
    }

    fn skip<const N: usize>(&mut self, items: u32, kind: Kind) -> Result<Kind, Error> {
        (0..items).try_for_each(|_| self.take::<N>().map(drop)).map(|()| kind)
    }

    /// Adds the names and values of an enumeration to `enumerators`.
    fn record(&mut self, enumerators: &mut Vec<(u32, i64)>) -> Result<Record, Error> {
        let [name, info, size_or_type] = self.take()?;
        let (items, has_flag) = (info & 0xffff, info >> 31 == 1);
        let mut quality = Quality::None;
        // The numbers are those of `BTF_KIND_*` in linux/btf.h.
        let kind = match info >> 24 & 0x1f {
            1 => {
                if self.take::<1>()?[0] >> 24 & 1 == 1 {
                    quality = Quality::Signed;
                }
                Kind::Number(size_or_type)
            }
            2 => Kind::Pointer(size_or_type),
            3 => self.take().map(|[element, _, length]| Kind::Array { element, length })?,
            number @ (4 | 5) => {
                let member = |[name, id, place]: [u32; 3]| Member {
                    name,
                    id,
                    bit_offset: if has_flag { place & 0xff_ffff } else { place },
                    bits: if has_flag { (place >> 24) as u8 } else { 0 },
                };
                let members = (0..items).map(|_| self.take().map(member));
                let members = members.collect::<Result<_, _>>()?;
                Kind::Composite { size: size_or_type, is_union: number == 5, members }
            }
            6 => {
                for _ in 0..items {
                    let [name, value] = self.take()?;
                    enumerators
                        .push((name, if has_flag { (value as i32).into() } else { value.into() }));
                }
                Kind::Enumeration(size_or_type)
            }
            7 => Kind::Other,
            8 | 9 | 11 | 18 => Kind::Alias(size_or_type),
            10 => {
                quality = Quality::Constant;
                Kind::Alias(size_or_type)
            }
            12 => Kind::Function(size_or_type),
            13 => {
                let member = |[name, id]: [u32; 2]| Member { name, id, bit_offset: 0, bits: 0 };
                let parameters = (0..items).map(|_| self.take().map(member));
                let mut parameters: Vec<_> = parameters.collect::<Result<_, _>>()?;
                // The parameter `...` has the type `void`.
                if parameters.last().is_some_and(|parameter| parameter.id == 0) {
                    quality = Quality::Variadic;
                }
                parameters.retain(|parameter| parameter.id != 0);
                Kind::Prototype { result: size_or_type, parameters }
            }
            14 => self.skip::<1>(1, Kind::Variable(size_or_type))?,
            15 => self.skip::<3>(items, Kind::Other)?,
            16 => {
                quality = Quality::Floating;
                Kind::Number(size_or_type)
            }
            17 => self.skip::<1>(1, Kind::Other)?,
            19 => {
                for _ in 0..items {
                    let [name, low, high] = self.take()?;
                    enumerators.push((name, i64::from(high) << 32 | i64::from(low)));
                }
                Kind::Enumeration(size_or_type)
            }
            unknown => return Err(damaged(format!("a type of the unknown kind {unknown}"))),
        };
        if has_flag && matches!(kind, Kind::Enumeration(_)) {
            quality = Quality::Signed;
        }
        Ok(Record { name, kind, quality })
    }
}

impl Btf {
    /// Reads raw BTF, which goes on from `base` if there is one.
    pub fn parse(bytes: &[u8], base: Option<Arc<Btf>>) -> Result<Self, Error> {
        if !bytes.starts_with(&[MAGIC[0], MAGIC[1], 1]) {
            return Err(damaged("not version 1 of little-endian BTF"));
        }
        let [_, header, types, types_size, strings, strings_size] =
            Words(bytes.as_chunks().0).take()?;
        let part = |offset: u32, size: u32| {
            let start = bytes.get(header as usize + offset as usize..);
            start.and_then(|rest| rest.get(..size as usize)).ok_or_else(|| damaged("cut short"))
        };
        let strings = String::from_utf8(part(strings, strings_size)?.to_vec())
            .map_err(|_| damaged("a name that is not UTF-8"))?;
        let mut words = Words(part(types, types_size)?.as_chunks().0);
        let (mut records, mut enumerators) = (Vec::new(), Vec::new());
        while !words.0.is_empty() {
            records.push(words.record(&mut enumerators)?);
        }
        // Only a whole BTF has the empty name, which it must begin with.
        let base = base.filter(|_| !strings.starts_with('\0'));
        let (first_id, first_string) = base.as_ref().map_or((1, 0), |base| {
            (
                base.first_id + base.records.len() as u32,
                base.first_string + base.strings.len() as u32,
            )
        });
        let (names, namesakes, values) = Default::default();
        let mut btf =
            Self { base, first_id, first_string, records, strings, names, namesakes, values };
        btf.check()?;
        btf.index_names();
        let named = |&(name, value)| Some((btf.string(name)?.into(), value));
        btf.values = enumerators.iter().rev().filter_map(named).collect();
        Ok(btf)
    }

    fn check(&self) -> Result<(), Error> {
        /// The kernel's `KSYM_NAME_LEN`, with room for the strings of tags.
        const MAX_NAME: usize = 4096;
        if self.strings.split('\0').any(|name| name.len() > MAX_NAME) {
            return Err(damaged(format!("a name longer than {MAX_NAME} bytes")));
        }
        let end = self.first_id as usize + self.records.len();
        for (record, id) in self.records.iter().zip(self.first_id..) {
            let (inner, members) = match &record.kind {
                Kind::Pointer(inner)
                | Kind::Alias(inner)
                | Kind::Function(inner)
                | Kind::Variable(inner)
                | Kind::Array { element: inner, .. } => (*inner, &[][..]),
                Kind::Composite { members, .. } => (0, &members[..]),
                Kind::Prototype { result, parameters } => (*result, &parameters[..]),
                Kind::Number(_) | Kind::Enumeration(_) | Kind::Other => (0, &[][..]),
            };
            let mut uses =
                members.iter().map(|member| (member.name, member.id)).chain([(record.name, inner)]);
            if uses.any(|(name, used)| used as usize >= end || self.string(name).is_none()) {
                return Err(damaged(format!("type {id} uses a type or a name that is not there")));
            }
        }
        Ok(())
    }
}
