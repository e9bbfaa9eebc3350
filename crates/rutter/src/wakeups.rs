//! Placeholder.

use crate::failure::Failure;
use crate::surroundings::Surroundings;

#[derive(clap::Args)]
pub struct ScheduleArgs {}

pub async fn schedule(_args: ScheduleArgs, _here: &Surroundings) -> Result<(), Failure> {
    todo!()
}

#[derive(clap::Args)]
pub struct WebhookArgs {}

pub async fn webhook(_args: WebhookArgs, _here: &Surroundings) -> Result<(), Failure> {
    todo!()
}

pub fn when(_: &rutter_core::Trigger) -> String {
    String::new()
}
