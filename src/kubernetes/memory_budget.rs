//! The memory that all watches may use together for the objects that they keep.

use std::cell::Cell;
use std::rc::Rc;

use crate::model::kubernetes::MAX_KEPT;

const USUAL_OBJECT: usize = 64 << 10;

#[derive(Clone, Default)]
pub struct MemoryBudget(Rc<Cell<usize>>);

impl MemoryBudget {
    pub fn share(&self) -> Share {
        Share { room: self.clone(), held: Cell::new(0) }
    }
}

/// What one watch holds of it, until that ends.
pub struct Share {
    room: MemoryBudget,
    held: Cell<usize>,
}

impl Share {
    /// For an object that has just arrived. Returns whether it fits.
    pub fn take(&self, bytes: usize) -> bool {
        let fits = bytes == 0 || self.room.0.get() + bytes <= MAX_KEPT;
        self.hold(self.held.get() + if fits { bytes } else { 0 });
        fits
    }

    /// The same, but an unusually large object may not fill more than half of the room. A few such pods would
    /// otherwise leave none for the other pods, or for any Service.
    pub fn take_modestly(&self, bytes: usize) -> bool {
        (bytes <= USUAL_OBJECT || self.room.0.get() + bytes <= MAX_KEPT / 2) && self.take(bytes)
    }

    /// The exact sum, once what has arrived has replaced what was there.
    pub fn hold(&self, bytes: usize) {
        self.room.0.set(self.room.0.get() + bytes - self.held.replace(bytes));
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.hold(0);
    }
}
