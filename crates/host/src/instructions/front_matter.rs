//! A skill's front matter. People write `description: Use when: …`, which a YAML parser refuses, and only
//! top-level text is needed, so it is read line by line.

/// The front matter, which may be empty, and the body.
pub fn split(text: &str) -> (&str, &str) {
    let fenced = || {
        let (opening, rest) = text.trim_start().split_once('\n')?;
        let mut end = 0;
        for line in rest.split_inclusive('\n').take_while(|_| opening.trim_end() == "---") {
            if matches!(line.trim_end(), "---" | "...") {
                return rest.get(..end).zip(rest.get(end + line.len()..));
            }
            end += line.len();
        }
        None
    };
    fenced().unwrap_or(("", text))
}

/// The value of a top-level key, on one line.
pub fn field(front: &str, key: &str) -> Option<String> {
    let indent_of = |line: &str| line.len() - line.trim_start().len();
    let mut lines = front.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#')).peekable();
    let margin = indent_of(lines.peek()?);
    let first = lines.find_map(|line| {
        let (name, value) = line.split_once([':', '：'])?;
        let is_wanted = name.trim().trim_matches(['"', '\'']).eq_ignore_ascii_case(key);
        (is_wanted && indent_of(line) <= margin).then(|| value.trim())
    })?;
    let is_key = |line: &str| line.split_once(':').is_some_and(|(name, _)| !name.trim().contains(' '));
    let more = lines.take_while(|line| indent_of(line) > margin || !is_key(line)).map(str::trim);
    let value = if first.starts_with(['>', '|']) {
        more.collect::<Vec<_>>().join(" ")
    } else {
        unquoted(std::iter::once(first).chain(more).collect::<Vec<_>>().join(" ").trim())
    };
    Some(value.split_whitespace().collect::<Vec<_>>().join(" ")).filter(|value| !value.is_empty())
}

fn unquoted(value: &str) -> String {
    let inside = |quote: char| {
        let (text, after) = value.strip_prefix(quote)?.rsplit_once(quote)?;
        (after.is_empty() || after.trim_start().starts_with('#')).then_some(text)
    };
    if let Some(text) = inside('"') {
        serde_json::from_str(&format!("\"{text}\"")).unwrap_or_else(|_| text.into())
    } else if let Some(text) = inside('\'') {
        text.replace("''", "'")
    } else {
        // "step #12" is meant as text, whatever YAML says.
        value.split(" # ").next().unwrap_or(value).into()
    }
}
