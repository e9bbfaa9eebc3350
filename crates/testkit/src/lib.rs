//! A scripted model that rejects what vendors reject.
