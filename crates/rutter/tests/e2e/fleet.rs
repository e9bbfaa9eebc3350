//! A fleet on real PostgreSQL and S3. `scripts/check-fleet` starts those, and runs these tests.

mod bench;
mod chaos;
mod gateway;
mod graph;
mod monitor;
mod moving;
mod rig;
mod store;
mod tenancy;
mod wakeups;
mod worker;
