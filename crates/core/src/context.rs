//! The model's view of a session. It only grows, but for a logged [`Repair`] or [`Checkpoint`].

use serde_json::Value;

use crate::{Block, Checkpoint, Image, Item, Repair, text};

/// Vendors take as few as 20 full-size images, and 20 MB of base64, in one request.
const MAX_IMAGES: usize = 20;
const MAX_IMAGE_BYTES: u64 = 12_000_000;

/// Part of the encoding: a logged request is rebuilt with these words.
const IMAGE_NOTE: &str = "\n[An image here is no longer shown.]";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Context {
    items: Vec<Item>,
    /// The size of each image still shown, oldest first.
    image_sizes: Vec<u64>,
    revision: u64,
    /// An estimate for the items.
    tokens: u64,
    /// By how much the provider's last count exceeded the estimate.
    uncounted: u64,
    /// The message that started the latest turn.
    prompt: Option<usize>,
}

impl Context {
    pub fn items(&self) -> &[Item] {
        &self.items
    }

    /// Changes whenever an item that was already here does.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub(crate) fn tokens(&self) -> u64 {
        self.tokens
    }

    pub(crate) fn uncounted(&self) -> u64 {
        self.uncounted
    }

    pub(crate) fn prompt(&self) -> Option<usize> {
        self.prompt
    }

    /// Takes in what the provider counted for these items and `besides` tokens of prefix.
    pub(crate) fn calibrate(&mut self, counted: u64, besides: u64) {
        self.uncounted = counted.min(u32::MAX.into()).saturating_sub(self.tokens + besides);
    }

    /// Where the items start that a compaction leaves as they are: the latest step, and more that fit.
    pub(crate) fn tail(&self, tokens: u64) -> usize {
        let latest = self.items.iter().rposition(|item| matches!(item, Item::Step(_))).unwrap_or(0);
        let mut sum = 0;
        let fitting = self.items.iter().rev().take_while(|item| {
            sum += item.tokens();
            sum <= tokens
        });
        latest.min(self.items.len() - fitting.count())
    }

    /// The items from here on are messages that the model has not answered.
    pub(crate) fn end_of_steps(&self) -> usize {
        self.items.iter().rposition(|item| matches!(item, Item::Step(_))).map_or(0, |latest| latest + 1)
    }

    pub(crate) fn has_unanswered_person(&self) -> bool {
        self.items.iter().skip(self.end_of_steps()).any(Item::is_from_person)
    }

    /// The bytes of the longest text that [`Repair::Excess`] could cut.
    pub(crate) fn longest_in_steps(&self) -> usize {
        let mut longest = 0;
        self.items
            .iter()
            .cloned()
            .for_each(|mut item| edit_texts(&mut item, &mut |text| longest = text.len().max(longest)));
        longest
    }

    pub fn has_images(&self) -> bool {
        !self.image_sizes.is_empty()
    }

    /// Whether some step would still carry reasoning or other fields back to its origin.
    pub fn has_owned_steps(&self) -> bool {
        self.items.iter().any(|item| matches!(item, Item::Step(step) if !step.disowned))
    }

    pub fn ends_unanswered(&self) -> bool {
        matches!(self.items.last(), Some(Item::User { .. }))
    }

    /// The repair that leaves room for `coming` images. It frees half the budget, as each costs the cache.
    pub(crate) fn room_for<'a>(&self, coming: impl Iterator<Item = &'a Image>) -> Option<Repair> {
        let (mut count, mut bytes) =
            coming.fold((0, 0u64), |(n, sum), image| (n + 1, sum.saturating_add(image.bytes)));
        let held = self.image_sizes.iter().fold(bytes, |sum, size| sum.saturating_add(*size));
        if !self.has_images() || (count + self.image_sizes.len() <= MAX_IMAGES && held <= MAX_IMAGE_BYTES) {
            return None;
        }
        let fits = |size: &&u64| {
            count += 1;
            bytes = bytes.saturating_add(**size);
            count <= MAX_IMAGES / 2 && bytes <= MAX_IMAGE_BYTES / 2
        };
        Some(Repair::Images { keep: self.image_sizes.iter().rev().take_while(fits).count() })
    }

    pub(crate) fn mark_prompt(&mut self) {
        self.prompt = self.items.iter().rposition(Item::is_from_person);
    }

    pub(crate) fn compact(&mut self, Checkpoint { keep, text, from }: &Checkpoint) -> Option<()> {
        // No item is kept twice, so a forged log cannot multiply its context.
        keep.iter().chain([from]).is_sorted_by(|earlier, later| earlier < later).then_some(())?;
        let tail = self.items.get(*from..)?.iter().cloned();
        let kept = keep.iter().map(|index| self.items.get(*index).cloned()).collect::<Option<Vec<_>>>()?;
        let moved = |index: usize| index.checked_sub(*from).map(|after| keep.len() + 1 + after);
        self.prompt =
            self.prompt.and_then(|index| moved(index).or(keep.iter().position(|kept| *kept == index)));
        self.items = kept
            .into_iter()
            .chain([Item::User { text: text.clone(), images: Vec::new() }])
            .chain(tail)
            .collect();
        self.disown_from(0);
        self.recount();
        Some(())
    }

    pub(crate) fn truncate(&mut self, items: usize) {
        self.items.truncate(items);
        self.prompt = self.prompt.filter(|index| *index < items);
        self.recount();
    }

    fn recount(&mut self) {
        let before = std::mem::replace(&mut self.tokens, self.items.iter().map(Item::tokens).sum());
        self.uncounted = self.uncounted.saturating_mul(self.tokens.min(before)) / before.max(1);
        self.image_sizes = self.items.iter().flat_map(Item::images).map(|image| image.bytes).collect();
        self.revision += 1;
    }

    pub(crate) fn push(&mut self, item: Item) {
        self.tokens += item.tokens();
        self.image_sizes.extend(item.images().map(|image| image.bytes));
        self.items.push(item);
    }

    pub(crate) fn repair(&mut self, repair: Repair) {
        match repair {
            Repair::Excess { bytes } => {
                self.items.iter_mut().for_each(|item| {
                    edit_texts(item, &mut |long| *long = text::clip(long, bytes).into_owned())
                });
                self.disown_from(0);
            }
            Repair::Reasoning => self.disown_from(0),
            Repair::Images { keep } => self.drop_images(self.image_sizes.len().saturating_sub(keep)),
            Repair::Unanswered => {
                let unanswered = self.items.split_off(self.end_of_steps());
                self.items.extend(unanswered.into_iter().filter(|item| !item.is_from_person()));
                self.prompt = None;
            }
        }
        self.recount();
    }

    fn drop_images(&mut self, mut excess: usize) {
        // Signed reasoning is valid only while everything before it is unchanged.
        if let Some(first) = self.items.iter().position(|item| excess > 0 && item.images().next().is_some()) {
            self.disown_from(first + 1);
        }
        let mut strip = |text: &mut String, images: &mut Vec<Image>| {
            let count = excess.min(images.len());
            images.drain(..count).for_each(|_| text.push_str(IMAGE_NOTE));
            excess -= count;
        };
        for item in &mut self.items {
            match item {
                Item::User { text, images } => strip(text, images),
                Item::Step(step) => {
                    for exchange in &mut step.exchanges {
                        strip(&mut exchange.output.text, &mut exchange.output.images);
                    }
                }
            }
        }
    }

    fn disown_from(&mut self, first: usize) {
        for item in self.items.iter_mut().skip(first) {
            if let Item::Step(step) = item {
                step.disowned = true;
            }
        }
    }
}

/// Visits a step's words, results and the strings within its arguments, which so stay valid JSON.
fn edit_texts(item: &mut Item, edit: &mut impl FnMut(&mut String)) {
    fn within(value: &mut Value, edit: &mut impl FnMut(&mut String)) {
        match value {
            Value::String(text) => edit(text),
            Value::Array(values) => values.iter_mut().for_each(|value| within(value, edit)),
            Value::Object(fields) => fields.values_mut().for_each(|value| within(value, edit)),
            _ => {}
        }
    }
    let Item::Step(step) = item else { return };
    for block in &mut step.blocks {
        if let Block::Text { text, .. } = block {
            edit(text);
        }
    }
    for exchange in &mut step.exchanges {
        edit(&mut exchange.output.text);
        if let Ok(mut arguments) = exchange.arguments.parse() {
            within(&mut arguments, edit);
            exchange.arguments = arguments.to_string();
        }
    }
}
