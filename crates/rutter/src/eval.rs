//! Placeholder.

use crate::failure::Failure;
use crate::surroundings::Surroundings;

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_args: Args, _here: &Surroundings) -> Result<(), Failure> {
    todo!()
}
