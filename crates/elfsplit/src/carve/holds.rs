//! What the kernel's functions take and give that a failed call must let go of.
//! `kmod/carve_holds.c` has the same numbers.

use btf::{Shape, Type};

const MUTEX: u8 = 1;
const READING: u8 = 2;
const WRITING: u8 = 3;
const RTNL: u8 = 4;
const INODE: u8 = 5;
const FOLIO: u8 = 6;

/// For each kind, the functions that take it: always, if they return 0, and unless they do. Last those that give it.
const FUNCTIONS: [(u8, [&str; 4]); 5] = [
    (
        MUTEX,
        [
            "mutex_lock",
            "mutex_lock_interruptible mutex_lock_killable",
            "mutex_trylock",
            "mutex_unlock",
        ],
    ),
    (
        READING,
        ["down_read", "down_read_interruptible down_read_killable", "down_read_trylock", "up_read"],
    ),
    (
        WRITING,
        ["down_write", "down_write_killable", "down_write_trylock", "up_write downgrade_write"],
    ),
    (RTNL, ["rtnl_lock", "rtnl_lock_killable", "rtnl_trylock", "rtnl_unlock"]),
    (
        INODE,
        [
            "iget_locked iget5_locked",
            "",
            "",
            "iget_failed iput discard_new_inode d_instantiate_new",
        ],
    ),
];

/// What a call of this import does, or 0.
pub(super) fn of_import(name: &str) -> u8 {
    // That is what a lock's function is called with lockdep.
    let name = name.strip_suffix("_nested").unwrap_or(name);
    let hold = |&(kind, lists): &(u8, [&str; 4])| {
        let change = lists.iter().position(|list| list.split_whitespace().any(|it| it == name))?;
        Some(kind | (change as u8) << 4)
    };
    FUNCTIONS.iter().find_map(hold).unwrap_or(0)
}

/// What a function with this prototype is handed, or 0. One like `read_folio` must unlock its folio.
pub(super) fn of_entry(prototype: Type) -> u8 {
    let Shape::Function(result, parameters) = prototype.shape() else { return 0 };
    let pointees = parameters.map(|it| match it.ty.shape() {
        Shape::Pointer(pointee) => pointee.plain().name(),
        _ => "",
    });
    if result.is_signed() && pointees.eq(["file", "folio"]) { FOLIO } else { 0 }
}
