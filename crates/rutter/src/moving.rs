//! Placeholder.

use crate::failure::Failure;
use crate::surroundings::Surroundings;

#[derive(clap::Args)]
pub struct PushArgs {}

pub async fn push(_args: PushArgs, _here: &Surroundings) -> Result<(), Failure> {
    todo!()
}

#[derive(clap::Args)]
pub struct PullArgs {}

pub async fn pull(_args: PullArgs, _here: &Surroundings) -> Result<(), Failure> {
    todo!()
}
