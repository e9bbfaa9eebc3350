//! A git repository's URL, in the one spelling that grants go by.

use std::fmt;

use url::Url;

use super::Target;

const MAX_URL_BYTES: usize = 1024;
const MAX_BRANCH_BYTES: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    url: Url,
    target: Target,
}

/// It never quotes the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("that is not a usable git URL: {0}")]
pub struct BadRepository(&'static str);

impl Repository {
    pub fn parse(text: &str) -> Result<Self, BadRepository> {
        let is_whole = |url: &Url| matches!(url.scheme(), "https" | "http");
        let mut url = Url::parse(text.trim())
            .ok()
            .filter(is_whole)
            .ok_or(BadRepository("give one such as https://example.com/team/project.git"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(BadRepository("leave out the user name and password, and use `rutter grant`"));
        }
        let target = url.host_str().zip(url.port_or_known_default());
        let target = target.and_then(|(host, port)| Target::new(host, port));
        let target = target.filter(|target| url.set_host(Some(&target.host())).is_ok());
        let target = target.ok_or(BadRepository("its host or port is not valid"))?;
        let path = url.path().trim_end_matches('/').to_owned();
        // A server could read anything else as a way to another path.
        let is_plain = |name: &str| {
            !name.is_empty()
                && name
                    .replace("%20", "")
                    .bytes()
                    .all(|it| it.is_ascii_alphanumeric() || b"-_.~+@".contains(&it))
        };
        if path.is_empty()
            || !path.split('/').skip(1).all(is_plain)
            || url.query().or(url.fragment()).is_some()
        {
            return Err(BadRepository(
                "it needs a path of letters, digits, spaces and -_.~+@, and nothing after it",
            ));
        }
        if url.as_str().len() > MAX_URL_BYTES {
            return Err(BadRepository("it is over 1,024 bytes long"));
        }
        url.set_path(&path);
        Ok(Self { url, target })
    }

    /// The URL without a final `.git`, since people write it both ways.
    pub fn name(&self) -> &str {
        self.url.as_str().strip_suffix(".git").unwrap_or(self.url.as_str())
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn is_encrypted(&self) -> bool {
        self.url.scheme() == "https"
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(f)
    }
}

/// Whether git takes this for a branch's name, and for nothing else.
pub fn is_branch(name: &str) -> bool {
    let is_part = |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    name.len() <= MAX_BRANCH_BYTES
        && name.split('/').all(is_part)
        && !name.starts_with('-')
        && !name.ends_with('.')
        && !["..", "@{"].iter().any(|sign| name.contains(sign))
        && !name.contains(|letter: char| letter.is_control() || " ~^:?*[\\".contains(letter))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_has_one_name_and_no_secret() {
        for same in ["https://Git.Example.:443/a/b.git/", " https://git.example/a/c/../b\n"] {
            assert_eq!(Repository::parse(same).unwrap().name(), "https://git.example/a/b");
        }
        let bad = "https://me:hunter2@a.example/b https://hunter2@a.example/b https://a.example/b?hunter2 \
                   --upload-pack=x ext::sh file:///a ssh://a.example/b git@a.example:b /a https://a.example \
                   https://a.example/b/..;/c https://a.example/b%2f..%2fc https://a.example//b";
        for url in bad.split(' ') {
            assert!(!Repository::parse(url).expect_err(url).to_string().contains("hunter2"));
        }
        assert!(is_branch("fix/größe") && !["", "-x", "a..b", "a b", "a/", "*"].into_iter().any(is_branch));
    }
}
