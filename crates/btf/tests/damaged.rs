//! Damaged BTF is refused, or else gives types that can be asked anything.

use std::sync::Arc;

use btf::{Btf, Error, Namespace, Shape, Type};

const NAMES: &str = "\0int\0node\0next\0data\0node_t\0visit\0first\0";
const NAMESPACES: [Namespace; 4] =
    [Namespace::Tag, Namespace::Type, Namespace::Function, Namespace::Variable];

fn name(text: &str) -> u32 {
    NAMES.find(&format!("\0{text}\0")).unwrap() as u32 + 1
}

fn btf(types: &[&[u32]], strings: &str) -> Vec<u8> {
    let types = types.concat();
    let size = types.len() as u32 * 4;
    let header = [0x1_eb9f, 24, 0, size, size, strings.len() as u32];
    header.into_iter().chain(types).flat_map(u32::to_le_bytes).chain(strings.bytes()).collect()
}

/// `struct node { node_t *next; int data[4]; } first; int visit(node_t *first, ...);`
fn sample() -> Vec<u8> {
    let types: [&[u32]; 8] = [
        &[name("int"), 1 << 24, 4, 32],
        &[name("node"), 4 << 24 | 2, 24, name("next"), 4, 0, name("data"), 5, 64],
        &[name("node_t"), 8 << 24, 2],
        &[0, 2 << 24, 3],
        &[0, 3 << 24, 0, 1, 1, 4],
        &[0, 13 << 24 | 2, 1, name("first"), 4, 0, 0],
        &[name("visit"), 12 << 24, 6],
        &[name("first"), 14 << 24, 2, 0],
    ];
    btf(&types, NAMES)
}

/// Asks everything of a type and of those near it, and gives how many there were.
fn explore(ty: Type, depth: usize) -> usize {
    std::hint::black_box((ty.name(), ty.size()));
    let inner = match ty.shape() {
        _ if depth == 0 => Vec::new(),
        Shape::Opaque | Shape::Number => Vec::new(),
        Shape::Pointer(inner) | Shape::Array(inner, _) => vec![inner],
        Shape::Struct(fields) | Shape::Union(fields) => fields.map(|field| field.ty).collect(),
        Shape::Function(result, fields) => fields.map(|field| field.ty).chain([result]).collect(),
    };
    1 + inner.into_iter().map(|inner| explore(inner, depth - 1)).sum::<usize>()
}

#[test]
fn the_sample_is_read_right() {
    let btf = Btf::parse(&sample(), None).unwrap();
    let Shape::Struct(fields) = btf.find(Namespace::Variable, "first").unwrap().shape() else {
        panic!("no structure");
    };
    let fields: Vec<_> = fields.map(|field| (field.name, field.offset, field.ty.size())).collect();
    assert_eq!(fields, [("next", 0, 8), ("data", 8, 16)]);
    let visit = btf.find(Namespace::Function, "visit").unwrap().shape();
    assert!(matches!(visit, Shape::Function(_, parameters) if parameters.clone().count() == 1));
}

#[test]
fn every_truncation_is_refused() {
    let sample = sample();
    for length in 0..sample.len() {
        assert!(matches!(Btf::parse(&sample[..length], None), Err(Error::Damaged(_))), "{length}");
    }
}

#[test]
fn a_type_that_wraps_itself_has_no_size() {
    let types: [&[u32]; 3] =
        [&[name("int"), 8 << 24, 1], &[name("node_t"), 8 << 24, 3], &[0, 3 << 24, 0, 2, 1, 9]];
    let btf = Btf::parse(&btf(&types, NAMES), None).unwrap();
    for name in ["int", "node_t"] {
        assert_eq!(btf.find(Namespace::Type, name).unwrap().size(), 0);
    }
}

#[test]
fn damage_never_causes_a_panic() {
    const ROUNDS: usize = 20_000;
    let base = Arc::new(Btf::parse(&sample(), None).unwrap());
    // A module's types: `typedef node_t *own;`
    let own = btf(&[&[0, 2 << 24, 3], &[NAMES.len() as u32, 8 << 24, 9]], "own\0");
    let mut random = fastrand::Rng::with_seed(1);
    let (mut refused, mut explored) = (0, 0);
    for round in 0..ROUNDS {
        let mut bytes = if round % 4 == 0 { own.clone() } else { sample() };
        for _ in 0..random.usize(1..4) {
            let (at, values) =
                (random.usize(..bytes.len()), [random.u8(..20), random.u8(..), 0xff]);
            bytes[at] = random.choice(values).unwrap();
        }
        let Ok(btf) = Btf::parse(&bytes, Some(base.clone())) else {
            refused += 1;
            continue;
        };
        for name in NAMES.split('\0').chain(["own"]) {
            let found = NAMESPACES.into_iter().filter_map(|namespace| btf.find(namespace, name));
            explored += found.map(|ty| explore(ty, 5)).sum::<usize>();
        }
    }
    assert!(refused > ROUNDS / 10 && explored > ROUNDS, "{refused} refused, {explored} explored");
}

#[test]
fn an_enumeration_is_signed_by_its_flag() {
    for (kind, value) in [(6, &[u32::MAX][..]), (19, &[u32::MAX; 2])] {
        for flag in [0, 1] {
            let head = [name("node"), flag << 31 | kind << 24 | 1, 4, name("first")];
            let types = Btf::parse(&btf(&[&head, value], NAMES), None).unwrap();
            assert_eq!(types.find(Namespace::Tag, "node").unwrap().is_signed(), flag == 1);
        }
    }
}
