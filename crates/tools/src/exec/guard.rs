//! The limits of one QuickJS runtime. They are kept outside it, where no `catch` reaches.

use std::cell::Cell;
use std::ptr;
use std::rc::Rc;

use rquickjs::allocator::{Allocator, RustAllocator};
use rquickjs::{Context, Runtime, qjs};
use tokio_util::sync::CancellationToken;

use super::failure::Limit;
use super::{MAX_MEMORY_BYTES, MAX_STACK_BYTES};

/// The error that stops a script needs memory of its own.
const STOPPING_BYTES: usize = 256 << 10;
/// QuickJS's own stack limit is an error that a script can catch, so it is only a backstop. Ours is checked at each
/// interrupt and each large allocation, one of which comes long before.
const BACKSTOP_BYTES: usize = 16 << 20;
/// Pages that are never touched cost nothing.
pub(super) const THREAD_STACK_BYTES: usize = 2 * BACKSTOP_BYTES;

pub(super) struct Guard {
    stop: CancellationToken,
    /// The first limit that was met.
    exceeded: Cell<Option<Limit>>,
    used: Cell<usize>,
    ceiling: Cell<usize>,
    stack_top: usize,
}

impl Guard {
    /// To be made on the thread that runs the script.
    pub fn new(stop: CancellationToken) -> Rc<Self> {
        let (exceeded, used, ceiling) = (Cell::new(None), Cell::new(0), Cell::new(MAX_MEMORY_BYTES));
        Rc::new(Self { stop, exceeded, used, ceiling, stack_top: stack_position() })
    }

    pub fn exceed(&self, limit: Limit) {
        self.exceeded.set(self.exceeded.get().or(Some(limit)));
    }

    pub fn exceeded(&self) -> Option<Limit> {
        self.exceeded.get()
    }

    pub fn is_over(&self) -> bool {
        self.exceeded().is_some() || self.stop.is_cancelled()
    }

    /// A fresh runtime under this guard.
    pub fn context(self: &Rc<Self>) -> rquickjs::Result<Context> {
        let runtime = Runtime::new_with_alloc(Metered(self.clone()))?;
        runtime.set_max_stack_size(BACKSTOP_BYTES);
        let context = Context::full(&runtime)?;
        let (guard, raw) = (self.clone(), context.get_runtime_ptr());
        runtime.set_interrupt_handler(Some(Box::new(move || {
            guard.check_stack();
            if !guard.is_over() {
                return false;
            }
            guard.ceiling.set(guard.ceiling.get().max(guard.used.get() + STOPPING_BYTES));
            // `new Promise` swallows even an interrupt. With no stack, nothing can be called a second time.
            // SAFETY: only the live runtime calls its handler, on its own thread, and this sets one number in it.
            unsafe { qjs::JS_SetMaxStackSize(raw, 1) };
            true
        })));
        Ok(context)
    }

    fn check_stack(&self) {
        if self.stack_top.saturating_sub(stack_position()) > MAX_STACK_BYTES {
            self.exceed(Limit::Stack);
        }
    }

    fn admits(&self, bytes: usize) -> bool {
        self.check_stack();
        let fits = self.used.get().saturating_add(bytes) <= self.ceiling.get();
        if !fits {
            self.exceed(Limit::Memory);
        }
        fits
    }
}

fn stack_position() -> usize {
    let marker = 0u8;
    ptr::from_ref(std::hint::black_box(&marker)).addr()
}

struct Metered(Rc<Guard>);

impl Metered {
    /// Has `allocate` replace a block of `old` bytes by one of `new`, if the guard admits that.
    fn grow(&self, old: usize, new: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
        let block = if self.0.admits(new.saturating_sub(old)) { allocate() } else { ptr::null_mut() };
        if !block.is_null() {
            // SAFETY: `RustAllocator` has just returned the block.
            self.0.used.set(self.0.used.get() - old + unsafe { RustAllocator::usable_size(block) });
        }
        block
    }
}

// SAFETY: every block comes from `RustAllocator` and goes back to it, so its promises hold.
unsafe impl Allocator for Metered {
    fn alloc(&mut self, size: usize) -> *mut u8 {
        self.grow(0, size, || RustAllocator.alloc(size))
    }

    fn calloc(&mut self, count: usize, size: usize) -> *mut u8 {
        self.grow(0, count.saturating_mul(size), || RustAllocator.calloc(count, size))
    }

    unsafe fn dealloc(&mut self, block: *mut u8) {
        // SAFETY: the caller gives a live block of this allocator.
        unsafe {
            self.0.used.set(self.0.used.get() - Self::usable_size(block));
            RustAllocator.dealloc(block);
        }
    }

    unsafe fn realloc(&mut self, block: *mut u8, size: usize) -> *mut u8 {
        // SAFETY: the caller gives a live block of this allocator.
        unsafe { self.grow(Self::usable_size(block), size, || RustAllocator.realloc(block, size)) }
    }

    unsafe fn usable_size(block: *mut u8) -> usize {
        // SAFETY: the caller gives a live block of this allocator.
        unsafe { RustAllocator::usable_size(block) }
    }
}
