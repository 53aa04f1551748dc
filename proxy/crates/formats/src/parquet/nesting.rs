//! Bounds the depth of a footer's schema. The library builds it by recursion, and would overflow its stack.
//!
//! A footer is a struct in Thrift's compact encoding. Its field 2 lists the schema's nodes depth first, and
//! a node's field 5 counts its children.

use awning_core::{Error, Result};

use super::schema::unreadable;

const DEEPEST: usize = 64;

const INTEGER: u8 = 5;
const LIST: u8 = 9;
const STRUCT: u8 = 12;

pub(super) fn check_nesting(footer: &[u8]) -> Result<()> {
    match Thrift(footer).deepest_node() {
        Some(..=DEEPEST) => Ok(()),
        Some(_) => Err(Error::too_large(format!("its schema is nested more than {DEEPEST} levels deep"))),
        None => Err(unreadable("its footer is damaged")),
    }
}

struct Thrift<'a>(&'a [u8]);

impl Thrift<'_> {
    fn deepest_node(&mut self) -> Option<usize> {
        let (mut deepest, mut id) = (0, 0);
        while let Some(kind) = self.field(&mut id)? {
            match (id, kind) {
                (2, LIST) => deepest = deepest.max(self.schema()?),
                (2, _) => return None,
                _ => self.skip(kind, 0)?,
            }
        }
        Some(deepest)
    }

    fn schema(&mut self) -> Option<usize> {
        // For each open group, the children that are still to come.
        let mut open: Vec<u64> = Vec::new();
        let mut deepest = 0;
        for _ in 0..self.list()?.0 {
            let (mut children, mut id) = (0, 0);
            while let Some(kind) = self.field(&mut id)? {
                match (id, kind) {
                    (5, INTEGER) => children = self.number()? / 2,
                    (5, _) => return None,
                    _ => self.skip(kind, 0)?,
                }
            }
            while open.pop_if(|left| *left == 0).is_some() {}
            if let Some(left) = open.last_mut() {
                *left -= 1;
            }
            open.push(children);
            deepest = deepest.max(open.len());
        }
        Some(deepest)
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    /// Moves `id` on to the next field, and gives its kind unless the struct has ended.
    fn field(&mut self, id: &mut u64) -> Option<Option<u8>> {
        let head = self.byte()?;
        if head & 15 == 0 {
            return Some(None);
        }
        *id = if head < 16 { self.number()? / 2 } else { id.saturating_add(u64::from(head >> 4)) };
        Some(Some(head & 15))
    }

    /// A list's length, and the kind of its items.
    fn list(&mut self) -> Option<(u64, u8)> {
        let head = self.byte()?;
        Some((if head >> 4 == 15 { self.number()? } else { u64::from(head >> 4) }, head & 15))
    }

    fn skip(&mut self, kind: u8, depth: usize) -> Option<()> {
        let bytes = match kind {
            _ if depth > DEEPEST => return None,
            // A field's head holds a truth value.
            1 | 2 => 0,
            3 => 1,
            4..=6 => self.number().map(|_| 0)?,
            7 => 8,
            8 => self.number()?,
            LIST | 10 => {
                let (length, kind) = self.list()?;
                // In a list, a truth value takes a byte.
                return (0..length).try_for_each(|_| self.skip(kind.max(3), depth + 1));
            }
            STRUCT => {
                while let Some(kind) = self.field(&mut 0)? {
                    self.skip(kind, depth + 1)?;
                }
                0
            }
            _ => return None,
        };
        self.0.split_off(..usize::try_from(bytes).ok()?).map(drop)
    }
}

#[test]
fn a_chain_of_groups_is_refused_and_as_many_columns_are_not() {
    let footer = |root: &[u8], node: &[u8]| [b"\x29\xfc\xe9\x07", root, &node.repeat(1000), b"\0"].concat();
    let (one_child, thousand_children) = (b"\x55\x02\0", b"\x55\xd0\x0f\0");
    assert!(check_nesting(&footer(thousand_children, b"\0")).is_ok());
    assert!(check_nesting(&footer(one_child, one_child)).unwrap_err().message().contains("64 levels"));
}
