//! A leased session's workspace: an image, which becomes a folder when something needs the files.

use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rutter_core::{Digest, SessionId, Source, text};
use rutter_protocol::{Code, RpcError, private_folder};
use rutter_snapshot::{Error, Snapshots};
use rutter_store::StoreError;

use crate::Fleet;
use crate::copies::remove_tree;
use crate::errors::{blocking, storage};

const DEFAULT_NAME: &str = "workspace";
const MAX_NAME_BYTES: usize = 255;
const NAMES_TOLD: usize = 30;

pub(crate) struct Workspace {
    fleet: Arc<dyn Fleet>,
    session: SessionId,
    snapshots: Arc<Snapshots>,
    home: PathBuf,
    name: Mutex<Option<OsString>>,
    /// Held while the folder is made or removed.
    making: tokio::sync::Mutex<()>,
    /// Held while an image is taken, so that none is taken of a folder that is going.
    form: tokio::sync::Mutex<Form>,
    /// Of the last unpacking, until the model is told.
    left_out: Mutex<Vec<String>>,
    /// Why the folder could not be imaged, which makes it worthless.
    spoiled: Mutex<Option<String>>,
}

#[derive(Clone, Default)]
enum Form {
    /// It is the image of the log's head, if that has one.
    #[default]
    Stored,
    /// It is this image, which the log may not have yet.
    Replaced(Digest),
    /// The folder is whole.
    Folder(PathBuf),
}

impl Workspace {
    pub(super) fn new(
        fleet: Arc<dyn Fleet>,
        session: SessionId,
        snapshots: Arc<Snapshots>,
        home: PathBuf,
    ) -> Self {
        let (name, making, form, left_out, spoiled) = Default::default();
        Self { fleet, session, snapshots, home, name, making, form, left_out, spoiled }
    }

    /// Where the folder is, or would be.
    pub(crate) fn path(&self) -> PathBuf {
        self.home.join("workspace").join(self.name.lock().as_deref().unwrap_or(DEFAULT_NAME.as_ref()))
    }

    /// Whether a path from the log, which its tenant may have made up, lies in the workspace.
    pub(crate) fn holds(&self, path: &Path) -> bool {
        let is_plain = path.components().all(|part| part != Component::ParentDir);
        is_plain && rutter_sandbox::real_path(path).is_ok_and(|real| real.starts_with(self.path()))
    }

    /// Takes the last part of `path` as the folder's name, unless it has one.
    pub(crate) fn name_after(&self, path: &Path) {
        let fits = |name: &&OsStr| {
            name.to_str().is_some_and(|name| name.len() <= MAX_NAME_BYTES && !name.contains(char::is_control))
        };
        let mut name = self.name.lock();
        *name = name.take().or(path.file_name().filter(fits).map(OsStr::to_owned));
    }

    /// The folder, which is empty if the session has no image.
    pub(crate) async fn unpacked(&self) -> Result<PathBuf, RpcError> {
        self.made(None, async |_, _, _| Ok(())).await
    }

    pub(super) async fn made(
        &self,
        source: Option<&Source>,
        clone: impl AsyncFnOnce(&str, Option<&str>, &Path) -> Result<(), RpcError>,
    ) -> Result<PathBuf, RpcError> {
        let _making = self.making.lock().await;
        let form = self.form.lock().await.clone();
        let mut image = match form {
            Form::Folder(folder) => return Ok(folder),
            Form::Replaced(image) => Some(image),
            Form::Stored => self.fleet.image(&self.session).await?,
        };
        match source.filter(|_| image.is_none()) {
            Some(Source::Folder { name, image: uploaded }) => {
                self.name_after(Path::new(name));
                image = Some(*uploaded);
            }
            Some(Source::Git { url, .. }) => {
                self.name_after(Path::new(url.trim_end_matches('/').trim_end_matches(".git")));
            }
            None => {}
        }
        self.name_after(Path::new(DEFAULT_NAME));
        let folder = self.path();
        self.clear().await?;
        match (image, source) {
            (Some(image), _) => {
                *self.left_out.lock() = self.snapshots.unpack(image, &folder).await.map_err(unusable)?;
            }
            (None, Some(Source::Git { url, branch })) => clone(url, branch.as_deref(), &folder).await?,
            (None, _) => private_folder(&folder).map_err(|error| Code::STORAGE.because(error))?,
        }
        if image.is_none() {
            // One that is too large is refused before it is a session's.
            self.snapshots.image(&folder).await.map_err(unusable)?;
        }
        *self.form.lock().await = Form::Folder(folder.clone());
        Ok(folder)
    }

    /// From now on it is `image`, which the next append carries. Nothing may be running in the folder.
    pub(crate) async fn replace(&self, name: impl AsRef<OsStr>, image: Digest) -> Result<PathBuf, RpcError> {
        let _making = self.making.lock().await;
        *self.form.lock().await = Form::Replaced(image);
        self.clear().await?;
        self.name.lock().take();
        self.name_after(Path::new(&name));
        self.name_after(Path::new(DEFAULT_NAME));
        Ok(self.path())
    }

    /// As it is now, unpacked or not.
    pub(crate) async fn image(&self) -> Result<Option<Digest>, RpcError> {
        match self.image_to_commit().await.map_err(storage)? {
            None => self.fleet.image(&self.session).await,
            image => Ok(image),
        }
    }

    /// `None`: the last one stands.
    pub(super) async fn image_to_commit(&self) -> Result<Option<Digest>, StoreError> {
        let form = self.form.lock().await;
        let folder = match &*form {
            Form::Stored => return Ok(None),
            Form::Replaced(image) => return Ok(Some(*image)),
            Form::Folder(folder) => folder,
        };
        self.snapshots.image(folder).await.map(Some).map_err(|error| match error {
            Error::Store(error) => error,
            error => {
                let why = format!("the workspace cannot be saved, so it is back at its last step: {error}");
                StoreError::Backend(self.spoiled.lock().insert(why).clone())
            }
        })
    }

    pub(super) fn take_spoiled(&self) -> Option<String> {
        self.spoiled.lock().take()
    }

    /// Goes back to the image of the log's head. Nothing may be running in the folder.
    pub(super) async fn discard(&self) -> Result<(), RpcError> {
        let _making = self.making.lock().await;
        *self.form.lock().await = Form::Stored;
        self.spoiled.lock().take();
        self.clear().await
    }

    /// What the model must hear of the last unpacking, once.
    pub(super) fn take_news(&self) -> Option<String> {
        let paths = Some(std::mem::take(&mut *self.left_out.lock())).filter(|paths| !paths.is_empty())?;
        let more = (paths.len() > NAMES_TOLD).then(|| format!("and {} more", paths.len() - NAMES_TOLD));
        let names =
            Vec::from_iter(paths.iter().take(NAMES_TOLD).map(|path| text::one_line(path, 200)).chain(more));
        Some(format!(
            "The workspace was restored without these, so make them again if you need them: {}",
            names.join(", ")
        ))
    }

    /// Leaves room for the folder, and nothing of an earlier one.
    async fn clear(&self) -> Result<(), RpcError> {
        self.snapshots.forget(&self.path());
        let holder = self.home.join("workspace");
        blocking(move || {
            let failed = |error| Code::STORAGE.because(format!("cannot use {}: {error}", holder.display()));
            remove_tree(&holder).and_then(|()| private_folder(&holder)).map_err(failed)
        })
        .await
    }
}

fn unusable(error: Error) -> RpcError {
    match error {
        Error::Store(error) => storage(error),
        Error::HugeImage(_) => Code::INVALID_PARAMS.because(format!("the workspace cannot be used: {error}")),
        error => Code::STORAGE.because(format!("the workspace cannot be restored: {error}")),
    }
}
