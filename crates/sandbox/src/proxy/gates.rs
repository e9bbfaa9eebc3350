//! Gates that stand before another.

use std::sync::Arc;

use async_trait::async_trait;
use rutter_core::Permission;

use super::Gate;
use crate::{Policy, Verdict};

/// What the policy denies, nobody is asked about, and no grant in the session's log gives.
pub(crate) struct Bounded {
    pub policy: Policy,
    pub inner: Arc<dyn Gate>,
}

#[async_trait]
impl Gate for Bounded {
    async fn permits(&self, wanted: Permission) -> bool {
        !self.forbids(&wanted) && self.inner.permits(wanted).await
    }

    fn forbids(&self, wanted: &Permission) -> bool {
        matches!(self.policy.judge(wanted), Verdict::Deny(_))
    }
}

/// For a host that the person has named already: it permits whatever they could.
pub(super) struct Unasked<'a>(pub &'a dyn Gate);

#[async_trait]
impl Gate for Unasked<'_> {
    async fn permits(&self, wanted: Permission) -> bool {
        !self.forbids(&wanted)
    }

    fn forbids(&self, wanted: &Permission) -> bool {
        self.0.forbids(wanted)
    }
}
