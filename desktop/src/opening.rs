//! What may be opened. The viewer is chosen here, by the name alone, so nothing that a file holds, or is
//! swapped for, can make the system run it.

use std::path::{Path, PathBuf};

use url::Url;

const MAX_URL_BYTES: usize = 8 << 10;

const MEDIA_TYPES: [(&[&str], &str); 10] = [
    (&["txt", "md", "csv", "json", "log", "diff", "patch"], "text/plain"),
    (&["html", "htm"], "text/html"),
    (&["pdf"], "application/pdf"),
    (&["png"], "image/png"),
    (&["jpg", "jpeg"], "image/jpeg"),
    (&["gif"], "image/gif"),
    (&["webp"], "image/webp"),
    (&["svg"], "image/svg+xml"),
    (&["mp3"], "audio/mpeg"),
    (&["mp4"], "video/mp4"),
];

/// An `http` or `https` address in its normal form, which cannot be taken for an option.
#[derive(Debug)]
pub struct WebAddress(Url);

impl WebAddress {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_URL_BYTES {
            return Err(format!("the address is over {MAX_URL_BYTES} bytes"));
        }
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(Self).ok_or_else(|| "only an http or https address can be opened".into())
    }

    pub fn url(&self) -> &Url {
        &self.0
    }
}

/// A file of a kind that is only ever viewed. Its path is absolute, and so cannot be taken for an option.
#[derive(Debug)]
pub struct Document {
    path: PathBuf,
    media_type: &'static str,
}

impl Document {
    pub fn at(path: &Path) -> Result<Self, String> {
        if !path.is_absolute() {
            return Err("the path must be absolute".into());
        }
        let path = path.canonicalize().map_err(|error| format!("cannot open {}: {error}", path.display()))?;
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        match MEDIA_TYPES.iter().find(|(extensions, _)| extensions.contains(&&*extension)) {
            Some((_, media_type)) if path.is_file() => Ok(Self { path, media_type }),
            _ => Err(format!("{} is not opened: only these files are: {}", path.display(), extensions())),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn media_type(&self) -> &'static str {
        self.media_type
    }
}

pub fn extensions() -> String {
    MEDIA_TYPES.map(|(extensions, _)| extensions.join(", ")).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_web_addresses_are_opened() {
        let normal = WebAddress::parse("HTTPS://example.com/a b?--new-window").unwrap();
        assert_eq!(normal.url().as_str(), "https://example.com/a%20b?--new-window");
        for text in ["--help", "file:///bin/sh", "javascript:alert(1)", "ssh://example.com", "/bin/sh", ""] {
            assert!(WebAddress::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn only_documents_are_opened() {
        let folder = std::env::temp_dir().join(rutter_protocol::new_input_id().as_str());
        std::fs::create_dir_all(folder.join("folder.txt")).unwrap();
        for name in ["script.TXT", "run.sh", "run.desktop", "run"] {
            std::fs::write(folder.join(name), "#!/bin/sh\n").unwrap();
        }
        std::os::unix::fs::symlink("run.desktop", folder.join("link.pdf")).unwrap();
        assert_eq!(Document::at(&folder.join("script.TXT")).unwrap().media_type(), "text/plain");
        for name in ["run.sh", "run.desktop", "run", "link.pdf", "folder.txt", "absent.txt"] {
            assert!(Document::at(&folder.join(name)).is_err(), "{name}");
        }
        assert!(Document::at("--help.txt".as_ref()).unwrap_err().contains("absolute"));
        std::fs::remove_dir_all(folder).unwrap();
    }
}
