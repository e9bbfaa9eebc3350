//! The bytes of a request's list of messages, which only grow.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Assistant,
    Tool,
}

/// What makes a content block a cache breakpoint, to be put before its closing brace.
const CACHE_MARK: &[u8] = br#","cache_control":{"type":"ephemeral"}"#;

#[derive(Default)]
pub struct Transcript {
    bytes: Vec<u8>,
    last: Option<Role>,
    /// The last message still takes blocks.
    open: bool,
    /// Where the closing brace is of the last block of the previous request, and of this one.
    ends: [Option<usize>; 2],
}

impl Transcript {
    pub fn last(&self) -> Option<Role> {
        self.last
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Adds a whole message.
    pub fn message(&mut self, role: Role, message: &Value) {
        self.begin(role);
        self.write(message);
    }

    /// Adds a content block, to the last message if that has the same role.
    pub fn block(&mut self, role: Role, block: &Value) {
        if self.open && self.last == Some(role) {
            self.bytes.push(b',');
        } else {
            self.begin(role);
            self.open = true;
            self.bytes.extend(match role {
                Role::Assistant => br#"{"role":"assistant","content":["#.as_slice(),
                _ => br#"{"role":"user","content":["#,
            });
        }
        self.write(block);
        if role != Role::Assistant {
            self.ends[1] = Some(self.bytes.len() - 1);
        }
    }

    /// Notes that what is here so far was the whole of a request.
    pub fn answered(&mut self) {
        self.ends[0] = self.ends[1].take().or(self.ends[0]);
    }

    /// A cache looks only 20 blocks back from a mark. So the previous request's end is marked too,
    /// and is found however many calls came since.
    pub fn copy_to(&self, body: &mut Vec<u8>, cache_marks: bool) {
        let mut copied = 0;
        for end in self.ends.into_iter().flatten().filter(|_| cache_marks) {
            body.extend_from_slice(self.bytes.get(copied..end).unwrap_or_default());
            body.extend_from_slice(CACHE_MARK);
            copied = end;
        }
        body.extend_from_slice(self.bytes.get(copied..).unwrap_or_default());
        if self.open {
            body.extend_from_slice(b"]}");
        }
    }

    fn begin(&mut self, role: Role) {
        if std::mem::take(&mut self.open) {
            self.bytes.extend_from_slice(b"]}");
        }
        if self.last.replace(role).is_some() {
            self.bytes.push(b',');
        }
    }

    fn write(&mut self, value: &Value) {
        // Writing a `Value` to memory cannot fail.
        let _ = serde_json::to_writer(&mut self.bytes, value);
    }
}
