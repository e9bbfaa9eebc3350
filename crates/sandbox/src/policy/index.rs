//! The gitlinks in git's index. `git status` enters each of them, and obeys the config that it finds there.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::open_real;

const MAX_BYTES: u64 = 256 << 20;
const MAX_NAME_BYTES: usize = 4096;
const GITLINK: u32 = 0o16;
const EXTENDED: u16 = 0x4000;
const LONG_NAME: u16 = 0xfff;

/// The paths in an index that may be gitlinks. A split index can make one of any entry in its shared part.
pub(super) fn gitlinks(index: &Path, hash_bytes: usize) -> io::Result<Vec<PathBuf>> {
    let mut bytes = Vec::new();
    open_real(&index.canonicalize()?, OFlags::RDONLY)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
    parse(&bytes, hash_bytes, !index.ends_with("index")).ok_or(io::ErrorKind::InvalidData.into())
}

fn parse(bytes: &[u8], hash_bytes: usize, is_shared: bool) -> Option<Vec<PathBuf>> {
    let mut rest = bytes.strip_prefix(b"DIRC")?;
    let (version, count) = (u32::from_be_bytes(take(&mut rest)?), u32::from_be_bytes(take(&mut rest)?));
    let (mut name, mut links) = (Vec::new(), Vec::new());
    for _ in 0..count {
        let entry = rest;
        // Times, device and inode come before the mode; owner, size and hash after it.
        rest = rest.get(24..)?;
        let mode = u32::from_be_bytes(take(&mut rest)?);
        rest = rest.get(12 + hash_bytes..)?;
        let flags = u16::from_be_bytes(take(&mut rest)?);
        rest = rest.get(if flags & EXTENDED == 0 { 0 } else { 2 }..)?;
        // Version 4 says how much of the last name to drop, and pads nothing.
        let kept = if version == 4 { name.len().saturating_sub(varint(&mut rest)?) } else { 0 };
        let length = match flags & LONG_NAME {
            LONG_NAME => rest.iter().position(|&byte| byte == 0)?,
            whole => usize::from(whole).checked_sub(kept)?,
        };
        name.truncate(kept);
        name.extend(rest.get(..length).filter(|_| kept + length <= MAX_NAME_BYTES)?);
        let used = entry.len() - rest.len() + length + 1;
        rest = entry.get(if version == 4 { used } else { used.next_multiple_of(8) }..)?;
        if is_shared || mode >> 12 & 0o17 == GITLINK {
            links.push(OsStr::from_bytes(&name).into());
        }
    }
    Some(links)
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let [byte] = take(bytes)?;
        value |= usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}
