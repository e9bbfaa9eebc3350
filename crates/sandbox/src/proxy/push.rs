//! The commands at the start of a push, as git's pack protocol frames them.

const MAX_COMMAND_BYTES: usize = 1 << 20;
const UNREADABLE: &str = "only a plain, unsigned push can be checked";

/// Judges the start of a push. It keeps its place, so that bytes which come one by one cost no more.
pub(super) struct Commands<'a> {
    pub branches: &'a [String],
    pub judged: usize,
}

impl Commands<'_> {
    /// Says whether `body` holds all the commands yet. The error is why one of them is refused.
    pub fn are_all_in(&mut self, body: &[u8]) -> Result<bool, String> {
        while let Some(digits) = body.get(self.judged..self.judged + 4) {
            let length =
                digits.iter().try_fold(0, |sum, &digit| Some(sum * 16 + char::from(digit).to_digit(16)?));
            let end = match length {
                Some(0) => return Ok(true),
                Some(length @ 5..) => self.judged + length as usize,
                _ => return Err(UNREADABLE.into()),
            };
            if end > MAX_COMMAND_BYTES {
                return Err("its commands take over 1 MiB".into());
            }
            let Some(line) = body.get(self.judged + 4..end) else { break };
            self.judge(str::from_utf8(line).map_err(|_| UNREADABLE)?)?;
            self.judged = end;
        }
        Ok(false)
    }

    fn judge(&self, line: &str) -> Result<(), String> {
        let line = line.strip_suffix('\n').unwrap_or(line);
        let (command, capabilities) = line.split_once('\0').unwrap_or((line, ""));
        // A forge may merge or deploy because of one.
        if capabilities.contains("push-options") {
            return Err("a push may carry no options".into());
        }
        let is_id = |id: &str| matches!(id.len(), 40 | 64) && id.bytes().all(|it| it.is_ascii_hexdigit());
        match command.split(' ').collect::<Vec<_>>()[..] {
            ["shallow", id] if is_id(id) => Ok(()),
            [old, new, name] if is_id(old) && is_id(new) && old.len() == new.len() => {
                let branch = name.strip_prefix("refs/heads/");
                if !self.branches.iter().any(|granted| branch == Some(granted)) {
                    return Err(format!("it may push only to {}", self.branches.join(", ")));
                }
                if new.bytes().all(|digit| digit == b'0') {
                    Err("it may delete nothing".into())
                } else {
                    Ok(())
                }
            }
            _ => Err(UNREADABLE.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_of_a_push_is_judged_however_it_is_cut() {
        let (zero, id, branches) = ("0".repeat(40), "a".repeat(40), ["fix".to_owned()]);
        let judge = |lines: &[&str]| {
            let body =
                lines.iter().map(|line| format!("{:04x}{line}", line.len() + 4)).collect::<String>() + "0000";
            let mut commands = Commands { branches: &branches, judged: 0 };
            let mut verdicts =
                (0..=body.len()).map(|end| (end, commands.are_all_in(&body.as_bytes()[..end])));
            verdicts.find(|(_, verdict)| *verdict != Ok(false)) == Some((body.len(), Ok(true)))
        };
        let fix = format!("{zero} {id} refs/heads/fix");
        assert!(judge(&[]) && judge(&[&format!("shallow {id}\n"), &format!("{fix}\0 report-status")]));
        let refused = [
            format!("{fix}2"),
            format!("{fix}\0 push-options"),
            format!("{zero} {id} refs/tags/fix"),
            format!("{id} {zero} refs/heads/fix"),
            "push-cert\0".into(),
            String::new(),
        ];
        for line in refused {
            assert!(!judge(&[&fix, &line]), "{line:?}");
        }
    }
}
