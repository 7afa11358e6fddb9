//! Downloads and unpacks Debian packages, without root and without installing them.

use std::fs;
use std::path::Path;

use crate::error::{At, Error, Result};
use crate::kernel_spec::MALTA;
use crate::tool::Tool;
use crate::{Cache, Notice};

/// Which of the lists in this machine's package sources to look in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Index {
    Host,
    Mipsel,
    Source,
}

impl Index {
    /// Where the packages of a kernel release are.
    pub fn of_release(release: &str) -> Index {
        if release.ends_with(MALTA) { Index::Mipsel } else { Index::Host }
    }
}

/// The names of the packages that the newest version of `package` depends on.
pub(crate) fn dependencies(cache: &Cache, index: Index, package: &str) -> Result<Vec<String>> {
    let listing = with_package_lists(cache, index, package, |options| {
        let listing = Tool::APT_CACHE
            .run(|apt| apt.args(options).args(["depends", "--important", "--", package]))?;
        // apt knows a package that is merely mentioned by another, and lists nothing for it.
        if !listing.contains("Depends: ") {
            return Err(Tool::APT_CACHE.failed("it is in none of this machine's package sources"));
        }
        Ok(listing)
    })?;
    let names = listing.lines().filter_map(|line| line.split_once("Depends: "));
    Ok(names.map(|(_, name)| name.to_owned()).collect())
}

/// Unpacks the newest version of `package` into `folder`.
pub(crate) fn unpack(cache: &Cache, index: Index, package: &str, folder: &Path) -> Result<()> {
    cache.notify(Notice::Downloading(package.to_owned()));
    let downloads = tempfile::tempdir_in(folder).at(folder)?;
    with_package_lists(cache, index, package, |options| {
        Tool::APT_GET
            .run(|apt| apt.current_dir(&downloads).args(options).args(["download", "--", package]))
    })?;
    for archive in fs::read_dir(&downloads).at(folder)? {
        let archive = archive.at(folder)?.path();
        Tool::DPKG_DEB.run(|dpkg| dpkg.arg("-x").arg(archive).arg(folder))?;
    }
    Ok(())
}

/// Unpacks the newest source of `package`, with Debian's patches, as the new folder `tree`.
pub(crate) fn unpack_source(cache: &Cache, package: &str, tree: &Path) -> Result<()> {
    Tool::DPKG_SOURCE.path()?;
    cache.notify(Notice::Downloading(format!("the source of {package}")));
    let downloads = tempfile::tempdir_in(tree.parent().unwrap_or(tree)).at(tree)?;
    with_package_lists(cache, Index::Source, package, |options| {
        Tool::APT_GET
            .run(|apt| apt.current_dir(&downloads).args(options).args(["source", "--", package]))
    })?;
    let mut files = fs::read_dir(&downloads).at(tree)?.flatten().map(|file| file.path());
    let unpacked = files.find(|path| path.is_dir());
    fs::rename(unpacked.ok_or_else(|| Tool::APT_GET.failed("it unpacked nothing"))?, tree).at(tree)
}

/// Tries the host's package lists and then, as they may be missing or stale, fresh private ones.
fn with_package_lists(
    cache: &Cache,
    index: Index,
    package: &str,
    attempt: impl Fn(&[String]) -> Result<String>,
) -> Result<String> {
    // Without this, apt takes a name that it does not know for a regular expression.
    let mut options = vec!["-oAPT::Cmd::Pattern-Only=true".to_owned()];
    if index == Index::Host {
        match attempt(&options) {
            Err(Error::ToolFailed { .. }) => {}
            settled => return settled,
        }
    }

    let name = match index {
        Index::Host => "apt",
        Index::Mipsel => "apt-mipsel",
        Index::Source => "apt-source",
    };
    let _lock = cache.lock(name)?;
    let private = cache.root().join(name);
    fs::create_dir_all(private.join("lists/partial")).at(&private)?;
    options.extend([
        format!("-oDir::State::lists={}/lists", private.display()),
        format!("-oDir::Cache={}", private.display()),
        "-oDir::State::status=/dev/null".to_owned(),
    ]);
    match index {
        Index::Host => {}
        Index::Mipsel => {
            options.extend(
                ["-oAPT::Architecture=mipsel", "-oAPT::Architectures=mipsel"].map(String::from),
            );
        }
        Index::Source => options.extend(list_sources(&private.join("sources"))?),
    }
    // The lists from an earlier package may still do.
    if index != Index::Host
        && let Ok(output) = attempt(&options)
    {
        return Ok(output);
    }
    cache.notify(Notice::UpdatingPackageLists);
    // One broken source fails the update, and yet the others may have the package.
    let update = Tool::APT_GET.run(|apt| apt.args(&options).args(["update", "--error-on=any"]));
    attempt(&options).map_err(|error| {
        let cause = match update {
            Ok(_) => error.to_string(),
            Err(update) => format!("{error}\nbefore that, {update}"),
        };
        Error::Package { package: package.to_owned(), cause }
    })
}

/// Copies the host's package sources to `folder` as sources of source packages, which few hosts
/// list. Returns the options that make apt use the copies.
fn list_sources(folder: &Path) -> Result<[String; 2]> {
    fs::create_dir_all(folder).at(folder)?;
    let parts = fs::read_dir("/etc/apt/sources.list.d").into_iter().flatten().flatten();
    for file in parts.map(|part| part.path()).chain(["/etc/apt/sources.list".into()]) {
        let (Ok(text), Some(name)) = (fs::read_to_string(&file), file.file_name()) else {
            continue;
        };
        let lines = text.lines().map(|line| match line.split_once([' ', '\t']) {
            Some(("deb", rest)) => format!("deb-src {rest}\n"),
            Some(("Types:", _)) => "Types: deb-src\n".to_owned(),
            _ => format!("{line}\n"),
        });
        fs::write(folder.join(name), lines.collect::<String>()).at(folder)?;
    }
    let parts = format!("-oDir::Etc::sourceparts={}", folder.display());
    Ok([parts, "-oDir::Etc::sourcelist=/dev/null".to_owned()])
}
