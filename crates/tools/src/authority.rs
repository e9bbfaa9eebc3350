//! Exclusion and capacity, kept beside each resource and shared by every session.
//!
//! Each resource has one queue, served strictly in order: a writer waits only for those ahead of it,
//! and a queue holds up nobody who wants another resource.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use rutter_core::SessionId;
use tokio_util::sync::CancellationToken;

use crate::FileId;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Resource {
    File(FileId),
    Commands(SessionId),
    Provider(String),
    Server(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Exclusive,
    /// Beside others who share, `limit` in all.
    Shared {
        limit: usize,
    },
}

#[derive(Default)]
pub struct Authorities(Mutex<HashMap<Resource, Queue>>);

#[derive(Default)]
struct Queue {
    issued: u64,
    holders: usize,
    exclusive: bool,
    waiting: BTreeMap<u64, (Access, CancellationToken)>,
}

/// A place in a resource's queue, and then the hold on it. Dropping it gives up either.
pub struct Lease {
    authorities: Arc<Authorities>,
    resource: Resource,
    number: u64,
    granted: CancellationToken,
}

impl Authorities {
    /// Joins the queue at once, so the order of these calls is the order of service.
    pub fn enqueue(self: &Arc<Self>, resource: Resource, access: Access) -> Lease {
        let granted = CancellationToken::new();
        let mut queues = self.0.lock();
        let queue = queues.entry(resource.clone()).or_default();
        queue.issued += 1;
        queue.waiting.insert(queue.issued, (access, granted.clone()));
        queue.serve();
        Lease { authorities: self.clone(), resource, number: queue.issued, granted }
    }
}

impl Queue {
    fn serve(&mut self) {
        while let Some(first) = self.waiting.first_entry() {
            let access = first.get().0;
            let joins = !self.exclusive && matches!(access, Access::Shared { limit } if self.holders < limit);
            if self.holders > 0 && !joins {
                return;
            }
            self.holders += 1;
            self.exclusive = access == Access::Exclusive;
            first.remove().1.cancel();
        }
    }
}

impl Lease {
    pub async fn granted(&self) {
        self.granted.cancelled().await;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut queues = self.authorities.0.lock();
        let Some(queue) = queues.get_mut(&self.resource) else { return };
        if queue.waiting.remove(&self.number).is_none() {
            queue.holders -= 1;
        }
        queue.serve();
        if queue.holders == 0 {
            queues.remove(&self.resource);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const READ: Access = Access::Shared { limit: usize::MAX };

    fn held<const N: usize>(leases: [&Lease; N]) -> [bool; N] {
        leases.map(|lease| lease.granted.is_cancelled())
    }

    fn file(name: &str) -> Resource {
        Resource::File(FileId::Path(name.into()))
    }

    #[test]
    fn later_readers_do_not_starve_a_writer() {
        let authorities = Arc::new(Authorities::default());
        let [first, second, writer, late] =
            [READ, READ, Access::Exclusive, READ].map(|access| authorities.enqueue(file("f"), access));
        let other = authorities.enqueue(file("g"), Access::Exclusive);
        assert_eq!(held([&first, &second, &writer, &late, &other]), [true, true, false, false, true]);
        drop((first, second));
        assert_eq!(held([&writer, &late]), [true, false]);
        drop(writer);
        assert_eq!(held([&late]), [true]);
        drop((late, other));
        assert!(authorities.0.lock().is_empty());
    }

    #[test]
    fn a_writer_that_gives_up_lets_the_readers_behind_it_in() {
        let authorities = Arc::new(Authorities::default());
        let [first, writer, late] =
            [READ, Access::Exclusive, READ].map(|access| authorities.enqueue(file("f"), access));
        drop(writer);
        assert_eq!(held([&first, &late]), [true, true]);
    }

    #[test]
    fn capacity_is_handed_on_in_order() {
        let authorities = Arc::new(Authorities::default());
        let [a, b, c, d] = [(); 4]
            .map(|()| authorities.enqueue(Resource::Provider("p".into()), Access::Shared { limit: 2 }));
        assert_eq!(held([&a, &b, &c, &d]), [true, true, false, false]);
        drop(b);
        assert_eq!(held([&a, &c, &d]), [true, true, false]);
    }
}
