//! A socket's share of its tenant's memory.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

/// A socket's buffers grow to its largest message and stay so. It pays for that until it closes.
pub(crate) struct Purse {
    budget: Arc<Semaphore>,
    paid: Mutex<usize>,
}

impl Purse {
    pub(super) fn new(budget: Arc<Semaphore>) -> Self {
        Self { budget, paid: Mutex::default() }
    }

    /// Whether the socket may hold a message of this size.
    pub(crate) fn covers(&self, bytes: usize) -> bool {
        let mut paid = self.paid.lock();
        let more = u32::try_from(bytes.saturating_sub(*paid)).unwrap_or(u32::MAX);
        let Ok(permit) = self.budget.try_acquire_many(more) else { return false };
        *paid += permit.num_permits();
        permit.forget();
        true
    }
}

impl Drop for Purse {
    fn drop(&mut self) {
        self.budget.add_permits(*self.paid.get_mut());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_pays_for_its_largest_message_until_it_closes() {
        let budget = Arc::new(Semaphore::new(100));
        let (first, second) = (Purse::new(budget.clone()), Purse::new(budget));
        assert!(first.covers(70) && first.covers(10) && first.covers(70));
        assert!(second.covers(30) && !second.covers(31));
        drop(first);
        assert!(second.covers(100));
    }
}
