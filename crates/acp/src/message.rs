//! From the blocks of a prompt to one message.

use rutter_core::Message;
use rutter_protocol::{Binary, Caller, ClientError, Code, ExpandCommand, PutImage};
use url::Url;

use crate::editor::refusal;
use crate::link::Link;
use crate::requests::{Block, Resource};

#[derive(Default)]
pub struct Draft {
    /// What the person typed, with each mention in its place.
    words: String,
    /// What the editor embedded. It follows the words, so that they make the title and name the skill.
    context: String,
    images: Vec<Binary>,
}

impl Draft {
    pub fn of(blocks: Vec<Block>) -> Self {
        let mut draft = Self::default();
        for block in blocks {
            match block {
                Block::Text { text } => draft.add_words(&text),
                Block::Image { data } => draft.images.push(data),
                Block::ResourceLink { uri } => draft.add_words(&name(&uri)),
                Block::Resource { resource } => draft.embed(resource),
            }
        }
        draft
    }

    fn add_words(&mut self, words: &str) {
        let touches = self.words.ends_with(|last: char| !last.is_whitespace())
            && words.starts_with(|first: char| !first.is_whitespace());
        self.words.extend([if touches { " " } else { "" }, words]);
    }

    fn embed(&mut self, Resource { uri, mime_type, text, blob }: Resource) {
        let name = name(&uri);
        self.add_words(&name);
        let content = match (text, blob) {
            (Some(text), _) => text,
            (_, Some(image)) if mime_type.is_some_and(|kind| kind.starts_with("image/")) => {
                return self.images.push(image);
            }
            _ => "[It is not text, so it is left out.]".into(),
        };
        self.context += &format!("\n\n<context from={name:?}>\n{content}\n</context>");
    }

    pub fn into_answer(self) -> Result<String, ClientError> {
        if self.images.is_empty() {
            return Ok(self.words + &self.context);
        }
        Err(refusal(Code::INVALID_PARAMS, "an answer is text alone; send the image in the next message"))
    }

    pub async fn into_message(self, link: &mut Link, caller: &Caller) -> Result<Message, ClientError> {
        let Self { mut words, context, images } = self;
        let compact = words.split_whitespace().next() == Some("/compact");
        if !compact && words.starts_with('/') {
            let workspace = caller.directory.clone();
            let request = ExpandCommand { workspace, text: words.clone(), caller: caller.clone() };
            words = link.call(&request).await?.unwrap_or(words);
        }
        if words.trim().is_empty() && !images.is_empty() {
            words = "See the attached image.".into();
        }
        let mut message = Message { text: words + &context, compact, ..Message::default() };
        for bytes in images {
            message.images.push(link.call(&PutImage { bytes }).await?);
        }
        Ok(message)
    }
}

/// A file goes by its path, which the model's tools take, and by its lines if the address has them.
fn name(uri: &str) -> String {
    let file = Url::parse(uri).ok().filter(|url| url.scheme() == "file").and_then(|url| {
        let lines = url.fragment().map(|lines| format!("#{lines}")).unwrap_or_default();
        Some(format!("{}{lines}", url.to_file_path().ok()?.display()))
    });
    file.unwrap_or_else(|| uri.into())
}
