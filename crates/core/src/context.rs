//! The model's view of a session. It only grows, but for a logged [`Repair`] or [`Checkpoint`].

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

    /// The bytes of the longest text that [`Repair::Excess`] could cut.
    pub(crate) fn longest_in_steps(&self) -> usize {
        let mut items = self.items.clone();
        items.iter_mut().flat_map(step_texts).map(|text| text.len()).max().unwrap_or(0)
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
                self.items
                    .iter_mut()
                    .flat_map(step_texts)
                    .for_each(|long| *long = text::clip(long, bytes).into_owned());
                self.disown_from(0);
            }
            Repair::Reasoning => self.disown_from(0),
            Repair::Images { keep } => self.drop_images(self.image_sizes.len().saturating_sub(keep)),
            Repair::Unanswered => {
                while self.items.pop_if(|item| matches!(item, Item::User { .. })).is_some() {}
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

fn step_texts(item: &mut Item) -> Vec<&mut String> {
    let Item::Step(step) = item else { return Vec::new() };
    let said = step
        .blocks
        .iter_mut()
        .filter_map(|block| if let Block::Text { text, .. } = block { Some(text) } else { None });
    said.chain(step.exchanges.iter_mut().flat_map(|it| [&mut it.arguments, &mut it.output.text])).collect()
}
