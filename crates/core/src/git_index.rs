//! Reads the entries of git's index.

/// No more of an index is read.
pub const MAX_BYTES: u64 = 256 << 20;
const MAX_NAME_BYTES: usize = 4096;
const EXTENDED: u16 = 0x4000;
const LONG_NAME: u16 = 0xfff;

/// Gives the mode and path of each entry. `None`: the rest is not an index.
pub fn visit(bytes: &[u8], hash_bytes: usize, mut entry_found: impl FnMut(u32, &[u8])) -> Option<()> {
    entries(bytes, hash_bytes, |mode, _, path| entry_found(mode, path))
}

/// As [`visit`], with each entry's hash before its path.
pub fn entries(bytes: &[u8], hash_bytes: usize, mut found: impl FnMut(u32, &[u8], &[u8])) -> Option<()> {
    let mut rest = bytes.strip_prefix(b"DIRC")?;
    let (version, count) = (u32::from_be_bytes(take(&mut rest)?), u32::from_be_bytes(take(&mut rest)?));
    let mut name = Vec::new();
    for _ in 0..count {
        let entry = rest;
        // Times, device and inode come before the mode; owner, size and hash after it.
        rest = rest.get(24..)?;
        let mode = u32::from_be_bytes(take(&mut rest)?);
        let hash = rest.get(12..12 + hash_bytes)?;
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
        found(mode, hash, &name);
    }
    Some(())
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
